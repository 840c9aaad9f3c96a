#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/api/blocks.h"
#include "server/api/chat_builder.h"
#include "server/api/messages_request.h"
#include "server/api/settings.h"
#include "server/api/signature.h"

namespace quern::api {
namespace {

using Kind = Block::Kind;

JsonObject delta_json(Kind kind, std::string_view piece) {
  JsonObject json;
  if (kind == Kind::text) return json.add("type", "text_delta").add("text", piece);
  if (kind == Kind::reasoning) return json.add("type", "thinking_delta").add("thinking", piece);
  return json.add("type", "input_json_delta").add("partial_json", piece);
}

JsonObject usage_json(const Usage& usage) {
  return JsonObject()
      .add("input_tokens", usage.prompt_tokens - usage.cached_tokens)
      .add("cache_creation_input_tokens", 0)
      .add("cache_read_input_tokens", usage.cached_tokens)
      .add("output_tokens", usage.generated_tokens);
}

std::string_view stop_reason(const Reply& reply) {
  if (reply.finish == Finish::context_full) return "model_context_window_exceeded";
  if (reply.finish != Finish::stop) return "max_tokens";
  if (reply.stop_string) return "stop_sequence";
  return reply.tool_calls.empty() ? "end_turn" : "tool_use";
}

bool is_omitted(const Field& display) {
  return display.one_of({"summarized", "omitted", "updates", "titles"}) == "omitted";
}

class MessageAnswer final : public BlocksAnswer {
 public:
  MessageAnswer(const Call& call, const Field& body)
      : BlocksAnswer(call, body), hides_reasoning_(is_omitted(body["thinking"]["display"])) {}

 private:
  /// It waits for the first token, which tells how much was cached, but not through a silence. The
  /// usage at the end is exact either way.
  void start_message(int64_t cached_tokens) {
    if (!streamed() || std::exchange(started_, true)) return;
    const JsonObject unknown =
        JsonObject().add("stop_reason", nullptr).add("stop_sequence", nullptr);
    const Usage usage{.prompt_tokens = prompt_tokens(), .cached_tokens = cached_tokens};
    send_typed("message_start", JsonObject().add("message", message_json({}, unknown, usage)));
  }

  void on_silence() override {
    start_message(0);
    send_typed("ping", {});
  }

  void on_update(const GenerationUpdate& update) override {
    start_message(update.cached_tokens);
    BlocksAnswer::on_update(update);
  }

  void on_block_open(const Block& block) override {
    send_typed("content_block_start", indexed().add("content_block", block_json(block, false)));
  }

  void on_block_piece(const Block& block, std::string_view piece) override {
    if (is_hidden(block)) return;
    send_typed("content_block_delta", indexed().add("delta", delta_json(block.kind, piece)));
  }

  void on_block_close(const Block& block) override {
    if (block.kind == Kind::reasoning) {
      const auto signature =
          JsonObject().add("type", "signature_delta").add("signature", signature_for(block));
      send_typed("content_block_delta", indexed().add("delta", signature));
    }
    send_typed("content_block_stop", indexed());
  }

  void on_done(const Generation& generation) override {
    const Reply& reply = generation.choices.front();
    const JsonObject ending =
        JsonObject().add("stop_reason", stop_reason(reply)).add("stop_sequence", reply.stop_string);
    if (streamed()) {
      send_typed("message_delta",
                 JsonObject().add("delta", ending).add("usage", usage_json(generation.usage)));
      send_typed("message_stop", {});
      return close_stream();
    }
    std::vector<JsonObject> content;
    for (const Block& block : blocks()) content.push_back(block_json(block, true));
    send(message_json(content, ending, generation.usage).text());
  }

  bool is_hidden(const Block& block) const {
    return hides_reasoning_ && block.kind == Kind::reasoning;
  }

  std::string signature_for(const Block& block) const {
    return signature_of(is_hidden(block) ? block.text : "");
  }

  /// A block as it opens is the same one without its text.
  JsonObject block_json(const Block& block, bool whole) const {
    const std::string_view text = whole && !is_hidden(block) ? std::string_view(block.text) : "";
    JsonObject json;
    if (block.kind == Kind::text) return json.add("type", "text").add("text", text);
    if (block.kind == Kind::reasoning) {
      return json.add("type", "thinking")
          .add("thinking", text)
          .add("signature", whole ? signature_for(block) : "");
    }
    return json.add("type", "tool_use")
        .add("id", "toolu_" + block.id)
        .add("name", block.name)
        .add("input", RawJson{whole && is_json_object(text) ? text : "{}"});
  }

  JsonObject indexed() const { return JsonObject().add("index", last_index()); }

  JsonObject message_json(const std::vector<JsonObject>& content, const JsonObject& ending,
                          const Usage& usage) const {
    return JsonObject()
        .add("id", new_id("msg_"))
        .add("type", "message")
        .add("role", "assistant")
        .add("model", model())
        .add("content", content)
        .add_all(ending)
        .add("usage", usage_json(usage));
  }

  bool hides_reasoning_;
  bool started_ = false;
};

}  // namespace

void messages(const Call& call, const Field& body) {
  const auto answer = std::make_shared<MessageAnswer>(call, body);
  GenerationRequest request = read_sampling(body);
  request.max_tokens = read_max_tokens(body["max_tokens"].required());
  request.stop_strings = read_stop_strings(body["stop_sequences"]);
  request.prompts.emplace_back(read_messages_chat(body, call.options));
  answer->follow(call.service.generate(request));
}

void count_tokens(const Call& call, const Field& body) {
  const Chat chat = read_messages_chat(body, call.options);
  const int64_t tokens = call.service.count_tokens(body["model"].text_or(""), chat);
  send_json(call, JsonObject().add("input_tokens", tokens));
}

}  // namespace quern::api
