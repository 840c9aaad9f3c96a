#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/api/chat_request.h"
#include "server/api/choices.h"

namespace quern::api {
namespace {

JsonObject candidate_json(const TokenOdds::Candidate& candidate) {
  return JsonObject()
      .add("token", token_text(candidate.bytes))
      .add("logprob", finite_logprob(candidate.logprob))
      .add("bytes", byte_values(candidate.bytes));
}

/// Of the tokens of the content alone.
std::vector<JsonObject> content_odds(std::span<const TokenOdds> odds) {
  std::vector<JsonObject> entries;
  for (const TokenOdds& token : odds) {
    if (token.part != TokenOdds::Part::answer) continue;
    std::vector<JsonObject> alternatives;
    alternatives.reserve(token.alternatives.size());
    for (const auto& candidate : token.alternatives) {
      alternatives.push_back(candidate_json(candidate));
    }
    entries.push_back(candidate_json(token.chosen).add("top_logprobs", alternatives));
  }
  return entries;
}

JsonObject logprobs_json(const std::vector<JsonObject>& entries) {
  return JsonObject().add("content", entries).add("refusal", nullptr);
}

JsonObject call_json(const ToolCall& call) {
  return JsonObject()
      .add("id", call.id)
      .add("type", "function")
      .add("function", JsonObject().add("name", call.name).add("arguments", call.arguments));
}

/// Clients differ in the key that they read.
JsonObject reasoning_json(std::string_view text) {
  return JsonObject().add("reasoning", text).add("reasoning_content", text);
}

class ChatAnswer final : public ChoicesAnswer {
 public:
  ChatAnswer(const Call& call, const Field& body, const GenerationRequest& request)
      : ChoicesAnswer(call, body, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        wants_odds_(request.alternatives.has_value()),
        contents_(request.choices) {}

 private:
  void on_open() override {
    for (int choice = 0; choice < std::ssize(contents_); ++choice) {
      send_delta(choice, JsonObject().add("role", "assistant").add("content", nullptr));
    }
  }

  void on_update(const GenerationUpdate& update) override {
    const int choice = update.choice;
    const std::string content = content_of(update.delta);
    if (!streamed()) {
      contents_[choice] += content;
      return;
    }
    if (!update.delta.reasoning.empty()) send_delta(choice, reasoning_json(update.delta.reasoning));
    const std::vector<JsonObject> odds = content_odds(update.odds);
    if (!content.empty() || !odds.empty()) {
      send_delta(choice, JsonObject().add("content", content), odds);
    }
    for (const ToolCallDelta& call : update.delta.tool_calls) send_call(choice, call);
    if (update.reply) send_delta(choice, {}, {}, update.reply);
  }

  void send_call(int choice, const ToolCallDelta& call) {
    const auto send_piece = [&](const JsonObject& fields) {
      const std::vector calls{JsonObject().add("index", call.index).add_all(fields)};
      send_delta(choice, JsonObject().add("tool_calls", calls));
    };
    if (!call.name.empty()) send_piece(call_json({.name = call.name, .id = new_id("call_")}));
    if (!call.arguments.empty()) {
      send_piece(JsonObject().add("function", JsonObject().add("arguments", call.arguments)));
    }
  }

  void send_delta(int choice, const JsonObject& delta, const std::vector<JsonObject>& odds = {},
                  const Reply* finished = nullptr) {
    JsonObject fields;
    fields.add("delta", delta)
        .add("logprobs", odds.empty() ? std::nullopt : std::optional(logprobs_json(odds)));
    send_choice(choice, fields, finished);
  }

  JsonObject whole_choice(int index, const Reply& reply) override {
    const std::string_view content = contents_[index];
    const bool only_calls = content.empty() && !reply.tool_calls.empty();
    JsonObject message;
    message.add("role", "assistant")
        .add("content", only_calls ? std::nullopt : std::optional(content))
        .add("refusal", nullptr);
    if (!reply.reasoning.empty()) message.add_all(reasoning_json(reply.reasoning));
    std::vector<JsonObject> calls;
    calls.reserve(reply.tool_calls.size());
    for (const ToolCall& call : reply.tool_calls) {
      calls.push_back(call_json({call.name, call.arguments, new_id("call_")}));
    }
    if (!calls.empty()) message.add("tool_calls", calls);
    std::optional<JsonObject> logprobs;
    if (wants_odds_) logprobs = logprobs_json(content_odds(reply.odds));
    return JsonObject().add("message", message).add("logprobs", logprobs);
  }

  bool wants_odds_;
  std::vector<std::string> contents_;  // by choice, for a whole reply
};

}  // namespace

void chat_completions(const Call& call, const Field& body) {
  const GenerationRequest request = read_chat_request(body, call.options);
  const auto answer = std::make_shared<ChatAnswer>(call, body, request);
  answer->follow(call.service.generate(request));
}

}  // namespace quern::api
