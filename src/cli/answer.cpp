#include "cli/answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/terminal.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

/// Keeps reasoning and answer on lines of their own, since they may share a terminal.
class ReplyPrinter {
 public:
  void show(const ReplyDelta& delta) {
    if (!delta.reasoning.empty()) {
      print_aside(delta.reasoning);
      reasoning_open_ = !delta.reasoning.ends_with('\n');
    }
    if (!delta.answer.empty()) {
      close_reasoning();
      print(delta.answer);
      answer_open_ = !delta.answer.ends_with('\n');
    }
  }

  void close() {
    close_reasoning();
    if (answer_open_) print("\n");
  }

 private:
  void close_reasoning() {
    if (std::exchange(reasoning_open_, false)) print_aside("\n");
  }

  bool reasoning_open_ = false;
  bool answer_open_ = false;
};

double seconds_to_load(Model& model) {
  const Stopwatch stopwatch;
  model.load(progress_bar());
  return stopwatch.seconds();
}

// The generator would see to them too, but with no progress, and in the time of the prefill.
std::optional<double> seconds_to_encode(Model& model, const Placements& media) {
  if (media.empty()) return {};
  const Stopwatch stopwatch;
  model.media_encoder().encode(media, progress_bar());
  return stopwatch.seconds();
}

std::vector<JsonObject> calls_as_json(const Reply& reply) {
  std::vector<JsonObject> objects;
  for (const ToolCall& call : reply.tool_calls) {
    // A model may indent its JSON, in which a line break is only ever white space.
    std::string arguments = call.arguments;
    std::ranges::replace_if(arguments, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    objects.emplace_back().add("name", call.name).add("arguments", RawJson{arguments});
  }
  return objects;
}

std::optional<double> unless_zero(double rate) {
  return rate > 0 ? std::optional(rate) : std::nullopt;
}

std::string at_rate(double rate) {
  return rate > 0 ? fmt::format(" at {:.1f} tok/s", rate) : "";
}

}  // namespace

Answerer::Answerer(Model& model, ReplyOptions options, bool json)
    : model_(model),
      options_(std::move(options)),
      json_(json),
      load_seconds_(seconds_to_load(model)),
      generator_(model) {}

Reply Answerer::answer(const Prompt& prompt) {
  const std::optional<double> media_seconds = seconds_to_encode(model_, prompt.media);
  InterruptTrap interrupts;
  ReplyPrinter printer;
  Reply reply = generate_reply(generator_, prompt, options_, [&](const ReplyDelta& delta) {
    if (!json_) printer.show(delta);
    return !interrupts.take();
  });
  printer.close();
  if (json_) print_json(reply, media_seconds);
  report(reply, media_seconds);
  return reply;
}

void Answerer::report(const Reply& reply, std::optional<double> media_seconds) const {
  if (reply.finish == Finish::context_full) {
    note(fmt::format("the answer is unfinished: the context of {} tokens is full",
                     model_.context()));
  }
  if (json_) return;
  for (const JsonObject& call : calls_as_json(reply)) print_line(call.text());
  for (const std::string& text : reply.malformed_calls) {
    note(fmt::format("a tool call is malformed or unfinished: {}", to_json(text)));
  }
  if (reply.finish == Finish::length) {
    note(fmt::format("the answer was cut at -n {}", reply.tokens.size()));
  }
  const std::string cached =
      reply.cached_tokens > 0 ? fmt::format(" ({} cached)", reply.cached_tokens) : "";
  const std::string media = media_seconds ? fmt::format("media in {:.2f} s; ", *media_seconds) : "";
  print_aside(fmt::format("[{}{} prompt tokens{}{}; {} generated{}; {}]\n", media,
                          reply.prompt_tokens, cached, at_rate(reply.prefill_rate()),
                          reply.tokens.size(), at_rate(reply.decode_rate()),
                          device_of(model_.backend())));
}

void Answerer::print_json(const Reply& reply, std::optional<double> media_seconds) const {
  JsonObject json;
  json.add("text", reply.answer)
      .add("reasoning", reply.reasoning)
      .add("tool_calls", calls_as_json(reply))
      .add("malformed_tool_calls", reply.malformed_calls)
      .add("ids", reply.tokens)
      .add("finish_reason", reply.awaits_results ? "tool_calls" : to_string(reply.finish))
      .add("prompt_tokens", reply.prompt_tokens)
      .add("cached_tokens", reply.cached_tokens)
      .add("generated_tokens", reply.tokens.size())
      .add("seed", options_.sampling.seed)
      .add("load_seconds", load_seconds_)
      .add("media_seconds", media_seconds)
      .add("prefill_seconds", reply.prefill_seconds)
      .add("decode_seconds", reply.decode_seconds)
      .add("prefill_tok_s", unless_zero(reply.prefill_rate()))
      .add("decode_tok_s", unless_zero(reply.decode_rate()));
  add_device(json, model_.backend());
  print_line(json.text());
}

}  // namespace quern::cli
