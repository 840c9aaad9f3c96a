#include "server/api/choices.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace quern::api {
namespace {

std::string_view finish_reason(const Reply& reply) {
  if (reply.finish != Finish::stop) return "length";
  return reply.tool_calls.empty() ? "stop" : "tool_calls";
}

JsonObject choice_json(int index, const JsonObject& fields, const Reply* finished) {
  JsonObject choice;
  choice.add("index", index)
      .add_all(fields)
      .add("finish_reason", finished ? std::optional(finish_reason(*finished)) : std::nullopt);
  return choice;
}

JsonObject usage_json(const Usage& usage) {
  return JsonObject()
      .add("prompt_tokens", usage.prompt_tokens)
      .add("completion_tokens", usage.generated_tokens)
      .add("total_tokens", usage.prompt_tokens + usage.generated_tokens)
      .add("prompt_tokens_details", JsonObject().add("cached_tokens", usage.cached_tokens))
      .add("completion_tokens_details",
           JsonObject().add("reasoning_tokens", usage.reasoning_tokens));
}

}  // namespace

std::vector<int> byte_values(std::string_view bytes) {
  std::vector<int> values;
  for (const unsigned char byte : bytes) values.push_back(byte);
  return values;
}

std::string token_text(std::string_view bytes) {
  if (!tokenizer::find_invalid_utf8(bytes)) return std::string(bytes);
  return fmt::format("bytes:\\x{:02x}", fmt::join(byte_values(bytes), "\\x"));
}

float finite_logprob(float logprob) {
  return std::max(logprob, -9999.0F);
}

ChoicesAnswer::ChoicesAnswer(const Call& call, const Field& body, const Names& names)
    : GenerationAnswer(call, body["stream"].flag_or(false)),
      names_(names),
      streams_usage_(body["stream_options"]["include_usage"].flag_or(false)),
      id_(new_id(names.id_prefix)) {}

JsonObject ChoicesAnswer::envelope(std::string_view object) const {
  return JsonObject()
      .add("id", id_)
      .add("object", object)
      .add("created", created_)
      .add("model", model());
}

void ChoicesAnswer::send_choice(int index, const JsonObject& fields, const Reply* finished) {
  if (chunk_envelope_.empty()) chunk_envelope_ = envelope(names_.chunk);
  JsonObject chunk = chunk_envelope_;
  chunk.add("choices", std::vector{choice_json(index, fields, finished)});
  if (streams_usage_) chunk.add("usage", nullptr);
  send_event("", chunk.text());
}

void ChoicesAnswer::on_done(const Generation& generation) {
  std::vector<JsonObject> choices;
  const auto ending = [&](std::string_view object) {
    return envelope(object).add("choices", choices).add("usage", usage_json(generation.usage));
  };
  if (streamed()) {
    if (streams_usage_) send_event("", ending(names_.chunk).text());
    send_event("", "[DONE]");
    return close_stream();
  }
  for (const Reply& reply : generation.choices) {
    const int index = static_cast<int>(choices.size());
    choices.push_back(choice_json(index, whole_choice(index, reply), &reply));
  }
  send(ending(names_.whole).text());
}

}  // namespace quern::api
