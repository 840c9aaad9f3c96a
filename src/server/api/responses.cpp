#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/api/blocks.h"
#include "server/api/chat_builder.h"
#include "server/api/errors.h"
#include "server/api/response_store.h"
#include "server/api/responses_request.h"

namespace quern::api {
namespace {

using Kind = Block::Kind;

constexpr RawJson kNoItems{"[]"};

/// What sets one type of output item apart.
struct ItemType {
  std::string_view name;
  std::string_view id_prefix;
  std::string_view text_key;
  std::string_view delta_event;
  std::string_view done_event;
};

constexpr ItemType kReasoning{"reasoning", "rs_", "text", "response.reasoning_text.delta",
                              "response.reasoning_text.done"};
constexpr ItemType kMessage{"message", "msg_", "text", "response.output_text.delta",
                            "response.output_text.done"};
constexpr ItemType kFunctionCall{"function_call", "fc_", "arguments",
                                 "response.function_call_arguments.delta",
                                 "response.function_call_arguments.done"};
constexpr ItemType kCustomCall{"custom_tool_call", "ctc_", "input",
                               "response.custom_tool_call_input.delta",
                               "response.custom_tool_call_input.done"};

std::string call_id(const Block& block) {
  return "call_" + block.id;
}

/// The text in a custom tool's arguments, or as much as there is of one that was cut off.
std::string custom_input(const std::string& arguments) {
  for (const std::string& json : {arguments, arguments + "\"}"}) {
    if (!is_json_object(json)) continue;
    const Document document(json);
    const Field input = document.root()[kCustomInput];
    if (input.is_string()) return std::string(input.text());
  }
  return arguments;
}

JsonObject part_json(Kind kind, std::string_view text) {
  JsonObject part;
  if (kind == Kind::reasoning) return part.add("type", "reasoning_text").add("text", text);
  return part.add("type", "output_text").add("text", text).add("annotations", kNoItems);
}

JsonObject usage_json(const Usage& usage) {
  return JsonObject()
      .add("input_tokens", usage.prompt_tokens)
      .add("input_tokens_details",
           JsonObject().add("cached_tokens", usage.cached_tokens).add("cache_write_tokens", 0))
      .add("output_tokens", usage.generated_tokens)
      .add("output_tokens_details", JsonObject().add("reasoning_tokens", usage.reasoning_tokens))
      .add("total_tokens", usage.prompt_tokens + usage.generated_tokens);
}

/// The fields of a request that its response repeats.
JsonObject settings_of(const Field& body) {
  constexpr std::pair<std::string_view, std::string_view> kDefaults[] = {
      {"instructions", "null"},
      {"tools", "[]"},
      {"tool_choice", R"("auto")"},
      {"parallel_tool_calls", "true"},
      {"metadata", "{}"},
      {"temperature", "null"},
      {"top_p", "null"},
      {"max_output_tokens", "null"},
      {"reasoning", "null"},
      {"text", R"({"format":{"type":"text"}})"},
      {"truncation", R"("disabled")"},
      {"previous_response_id", "null"},
      {"store", "true"}};
  JsonObject settings;
  for (const auto& [key, fallback] : kDefaults) {
    settings.add(key, RawJson{body[key] ? body[key].json() : std::string(fallback)});
  }
  return settings;
}

class ResponseAnswer final : public BlocksAnswer {
 public:
  ResponseAnswer(const Call& call, const Field& body, ResponsesRequest& request)
      : BlocksAnswer(call, body),
        store_(call.store),
        tools_(std::move(request.tools)),
        history_(std::move(request.history)),
        settings_(settings_of(body)) {}

 private:
  struct Outcome {
    std::string_view status = "in_progress";
    std::optional<JsonObject> error;
    std::optional<JsonObject> incomplete_details;
    const Generation* generation = nullptr;
  };

  void on_open() override {
    send_response("response.created", {});
    on_silence();
  }

  /// Codex times the gaps between events, and does not count comments.
  void on_silence() override { send_response("response.in_progress", {}); }

  void on_block_open(const Block& block) override {
    send_item("response.output_item.added", item_json(block, false));
    if (block.kind == Kind::call) return;
    send_within(block, "response.content_part.added",
                JsonObject().add("part", part_json(block.kind, "")));
  }

  void on_block_piece(const Block& block, std::string_view piece) override {
    // The input of a custom tool is known only once its JSON is whole.
    if (!is_custom(block)) send_text(block, type_of(block).delta_event, "delta", piece);
  }

  void on_block_close(const Block& block) override {
    const ItemType& type = type_of(block);
    const std::string text = text_of(block);
    if (is_custom(block)) send_text(block, type.delta_event, "delta", text);
    if (block.kind == Kind::call) {
      send_within(block, type.done_event,
                  JsonObject().add("name", identity_of(block).name).add(type.text_key, text));
    } else {
      send_text(block, type.done_event, type.text_key, text);
      send_within(block, "response.content_part.done",
                  JsonObject().add("part", part_json(block.kind, text)));
    }
    send_item("response.output_item.done", item_json(block, true));
    ++items_done_;
  }

  void on_done(const Generation& generation) override {
    Outcome outcome{.status = "completed", .generation = &generation};
    if (generation.choices.front().finish != Finish::stop) {
      outcome.status = "incomplete";
      outcome.incomplete_details = JsonObject().add("reason", "max_output_tokens");
    }
    items_done_ = blocks().size();
    if (history_) remember();
    if (!streamed()) return send(response_json(outcome).text());
    send_response(fmt::format("response.{}", outcome.status), outcome);
    close_stream();
  }

  void on_stream_error(const http::HttpError& error) override {
    const std::string code = error.code().empty() ? "server_error" : error.code();
    send_response("response.failed",
                  {"failed", JsonObject().add("code", code).add("message", error.what())});
  }

  void remember() {
    Message& turn = history_->conversation.messages.emplace_back(Message{"assistant"});
    for (const Block& block : blocks()) {
      if (block.kind == Kind::call) {
        turn.tool_calls.push_back({block.name, as_arguments(block.text), call_id(block)});
      } else {
        (block.kind == Kind::text ? turn.content : turn.reasoning) += block.text;
      }
    }
    store_->put(id_, std::move(*history_));
  }

  ToolIdentity identity_of(const Block& call) const {
    const auto known = tools_.find(call.name);
    return known == tools_.end() ? ToolIdentity{call.name} : known->second;
  }

  bool is_custom(const Block& block) const {
    return block.kind == Kind::call && identity_of(block).custom;
  }

  const ItemType& type_of(const Block& block) const {
    if (block.kind == Kind::call) return is_custom(block) ? kCustomCall : kFunctionCall;
    return block.kind == Kind::text ? kMessage : kReasoning;
  }

  std::string text_of(const Block& block) const {
    return is_custom(block) ? custom_input(block.text) : block.text;
  }

  std::string item_id(const Block& block) const {
    return std::string(type_of(block).id_prefix) + block.id;
  }

  JsonObject item_json(const Block& block, bool whole) const {
    const ItemType& type = type_of(block);
    const std::string_view ending = block.cut_off ? "incomplete" : "completed";
    JsonObject item;
    item.add("type", type.name)
        .add("id", item_id(block))
        .add("status", whole ? ending : "in_progress");
    if (block.kind == Kind::call) {
      const ToolIdentity identity = identity_of(block);
      item.add("call_id", call_id(block)).add("name", identity.name);
      if (identity.space) item.add("namespace", identity.space);
      return item.add(type.text_key, whole ? text_of(block) : "");
    }
    block.kind == Kind::text ? item.add("role", "assistant") : item.add("summary", kNoItems);
    std::vector<JsonObject> content;
    if (whole) content.push_back(part_json(block.kind, block.text));
    return item.add("content", content);
  }

  JsonObject response_json(const Outcome& outcome) const {
    std::vector<JsonObject> output;
    output.reserve(items_done_);
    for (size_t i = 0; i < items_done_; ++i) output.push_back(item_json(blocks()[i], true));
    JsonObject json;
    json.add("id", id_)
        .add("object", "response")
        .add("created_at", created_)
        .add("status", outcome.status)
        .add("error", outcome.error)
        .add("incomplete_details", outcome.incomplete_details)
        .add("model", model())
        .add("output", output)
        .add_all(settings_);
    if (!outcome.generation) return json.add("usage", nullptr);
    if (const int dropped = outcome.generation->dropped_messages; dropped > 0) {
      json.add("dropped_messages", dropped);
    }
    return json.add("usage", usage_json(outcome.generation->usage));
  }

  void send_numbered(std::string_view type, const JsonObject& fields) {
    send_typed(type, JsonObject().add("sequence_number", sequence_number_++).add_all(fields));
  }

  void send_response(std::string_view type, const Outcome& outcome) {
    send_numbered(type, JsonObject().add("response", response_json(outcome)));
  }

  void send_item(std::string_view type, const JsonObject& item) {
    send_numbered(type, JsonObject().add("output_index", last_index()).add("item", item));
  }

  void send_within(const Block& block, std::string_view type, const JsonObject& fields) {
    JsonObject place;
    place.add("item_id", item_id(block)).add("output_index", last_index());
    if (block.kind != Kind::call) place.add("content_index", 0);
    send_numbered(type, place.add_all(fields));
  }

  void send_text(const Block& block, std::string_view type, std::string_view key,
                 std::string_view text) {
    JsonObject fields;
    fields.add(key, text);
    if (block.kind == Kind::text) fields.add("logprobs", kNoItems);
    send_within(block, type, fields);
  }

  std::shared_ptr<ResponseStore> store_;
  std::map<std::string, ToolIdentity> tools_;
  std::optional<Chat> history_;
  JsonObject settings_;
  std::string id_ = new_id("resp_");
  int64_t created_ = unix_time();
  int64_t sequence_number_ = 0;
  size_t items_done_ = 0;
};

}  // namespace

void responses(const Call& call, const Field& body) {
  ResponsesRequest request = read_responses_request(call, body);
  const auto answer = std::make_shared<ResponseAnswer>(call, body, request);
  try {
    answer->follow(call.service.generate(request.generation));
  } catch (const Error& error) {
    if (error.fault() != Fault::context_overflow || !body["stream"].flag_or(false)) throw;
    // Codex knows an overflow only as a failed response.
    answer->refuse(call.service.model_for(request.generation).name,
                   refusal_of(std::current_exception(), call.request, "input"));
  }
}

}  // namespace quern::api
