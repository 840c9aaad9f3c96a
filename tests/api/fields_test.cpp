// The fields of the official clients that are easy to overlook. Each is honoured or refused.
#include <array>

#include "api/test_server.h"

namespace quern::testing {
namespace {

const Json kHello = with(chat_of("Hello"), {{"max_tokens", 100}});
const Json kInput{{"input", "Hello"}};

/// Of a chat that is one picture. Responses must count the same.
int tokens_with(TestServer& server, const Json& detail) {
  Json part = picture_part(read_file("tests/fixtures/models/gemma4-media/wide.png"));
  part["image_url"]["detail"] = detail;
  const Json tokens =
      server.say("").post(kChat, chat_of(Json::array({part}))).body.at("usage").at("prompt_tokens");
  const Json image{
      {"type", "input_image"}, {"image_url", part["image_url"]["url"]}, {"detail", detail}};
  const Json request{{"input", chat_of(Json::array({image}))["messages"]}};
  EXPECT_EQ(server.say("").post(kResponses, request).body.at("usage").at("input_tokens"), tokens);
  return tokens;
}

TEST(ClientFields, DetailChoosesAPicturesBudgetWithinTheOperatorsLimit) {
  ModelSource model = fixture("models/gemma4-e");
  model.context = 1024;
  const auto tokens_at_each_level = [&](std::optional<int> limit) {
    model.image_tokens = limit;
    TestServer server({{model}, {.reuse_cache = false, .streams = 1}});
    return std::array{tokens_with(server, "low"), tokens_with(server, nullptr),
                      tokens_with(server, "high")};
  };
  const auto [low, usual, high] = tokens_at_each_level(std::nullopt);
  EXPECT_LT(low, 100);
  EXPECT_THAT(usual, AllOf(::testing::Gt(200), ::testing::Lt(310)));
  EXPECT_GT(high, 450);
  EXPECT_THAT(tokens_at_each_level(70), ElementsAre(low, low, low));
}

TEST(ClientFields, NamesAndDescriptionsReachThePrompt) {
  TestServer server(kUncached);
  EXPECT_THAT(server.prompt_of(R"({"messages": [{"role": "user", "name": "Ann", "content": "Hi"}],
    "response_format": {"type": "json_schema",
      "json_schema": {"description": "A greeting.", "schema": {"type": "null"}}}})"_j),
              AllOf(HasSubstr("user\nAnn: Hi"), HasSubstr("system\nA greeting.")));
  EXPECT_THAT(server.prompt_heard(kMessages, with(kHello, R"({"tools": [
    {"name": "f", "description": "Does it.", "input_examples": [{"a": 1}], "allowed_callers": ["direct"]}]})"_j)),
              HasSubstr(R"(Does it.\nExample input: {\"a\":1})"));
  EXPECT_THAT(server.prompt_heard(kResponses, with(kInput, R"({"tools": [
    {"type": "namespace", "name": "crm", "description": "Customers.",
     "tools": [{"type": "function", "name": "f", "output_schema": {"title": "Row"}}]}]})"_j)),
              AllOf(HasSubstr("All of crm: Customers."), HasSubstr("Row")));
}

TEST(ClientFields, ABudgetClosesTheReasoningAndTheAnswerFollows) {
  TestServer server;
  const Json request = with(kHello, R"({"thinking": {"type": "enabled", "budget_tokens": 5}})"_j);
  // The closing is two tokens, which take the place of "ef".
  const Received whole = server.say("<think>abcdefYes").post(kMessages, request);
  EXPECT_EQ(whole.body.at("content"), R"([
    {"type": "thinking", "thinking": "abcd", "signature": "unsigned"},
    {"type": "text", "text": "Yes"}])"_j);
  EXPECT_EQ(whole.body.at("stop_reason"), "end_turn");
  const Received stream = server.say("<think>abcdefYes").stream(kMessages, request);
  EXPECT_EQ(stream.joined("/delta/thinking"), "abcd");
  EXPECT_EQ(stream.joined("/delta/text"), "Yes");
}

TEST(ClientFields, OmittedThinkingComesBackThroughItsSignature) {
  TestServer server(kUncached);
  Json request = with(kHello, R"({"thinking": {"type": "adaptive", "display": "omitted"}})"_j);
  const Json content =
      server.say("<think>Hm.</think>Yes").post(kMessages, request).body.at("content");
  EXPECT_EQ(content.at(0).at("thinking"), "");
  const Received stream = server.say("<think>Hm.</think>Yes").stream(kMessages, request);
  EXPECT_EQ(stream.joined("/delta/thinking"), "");
  EXPECT_EQ(stream.joined("/delta/signature"), content[0].at("signature"));
  request["messages"] += {{"role", "assistant"}, {"content", content}};
  request["messages"] += kHello["messages"][0];
  EXPECT_THAT(server.prompt_heard(kMessages, request), HasSubstr("<think>Hm.</think>Yes"));
}

TEST(ClientFields, HistoryIsClearedAsAsked) {
  TestServer server(kUncached);
  const auto keeping = [&](const Json& keep) {
    Json request = with(kHello, R"({"messages": [{"role": "user", "content": "1"},
      {"role": "system", "content": "Stale", "clear_at": "next_user_message"},
      {"role": "assistant", "content": [{"type": "thinking", "thinking": "Old"}]},
      {"role": "user", "content": "2"},
      {"role": "assistant", "content": [{"type": "thinking", "thinking": "New"}]},
      {"role": "user", "content": "3"},
      {"role": "system", "content": "Fresh", "clear_at": "next_user_message"}]})"_j);
    request["context_management"]["edits"] += {{"type", "clear_thinking_20251015"}, {"keep", keep}};
    return server.prompt_heard(kMessages, request);
  };
  EXPECT_THAT(keeping("all"), AllOf(HasSubstr("Old"), HasSubstr("Fresh"), Not(HasSubstr("Stale"))));
  EXPECT_THAT(keeping({{"type", "thinking_turns"}, {"value", 1}}),
              AllOf(HasSubstr("New"), Not(HasSubstr("Old"))));

  EXPECT_THAT(server.prompt_heard(kResponses, R"({"reasoning": {"context": "current_turn"},
    "input": [{"role": "user", "content": "1"},
    {"type": "reasoning", "content": [{"text": "Old"}]}, {"role": "user", "content": "2"},
    {"type": "reasoning", "content": [{"text": "New"}]}]})"_j),
              AllOf(HasSubstr("New"), Not(HasSubstr("Old"))));
}

TEST(ClientFields, AFailedResultIsAnError) {
  TestServer server(kUncached);
  EXPECT_THAT(server.prompt_heard(kMessages, with(kHello, R"({"messages": [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]},
    {"role": "user", "content": [
      {"type": "tool_result", "tool_use_id": "t", "status": "failed", "content": "no"}]}]})"_j)),
              HasSubstr("Error: no"));
}

TEST(ClientFields, OfMessagesThatCannotBeHonouredAreRefused) {
  TestServer server;
  expect_refusals(
      server, kMessages, kHello,
      {
          {R"({"compaction": {"type": "summarize"}})"_j, "compaction", "not supported"},
          {R"({"thread": {"type": "create"}})"_j, "thread", "not supported"},
          {R"({"resumption": {"type": "enabled"}})"_j, "resumption.type", "disabled"},
          {R"({"output_config": {"task_budget": {"total": 9}}})"_j, "task_budget", "not supported"},
          {R"({"output_config": {"format": {"type": "json_schema",
           "schema": {"type": "array", "uniqueItems": true}}}})"_j,
           "", "uniqueItems"},
          {R"({"context_management": {"edits": [{"type": "compact_20260112"}]}})"_j,
           "edits[0].type", "compact"},
          {R"({"tools": [{"name": "f", "allowed_callers": ["code"]}]})"_j, "allowed_callers",
           "direct"},
          {R"({"messages": [{"role": "system", "output_config": {"effort": "low"}}]})"_j, "effort",
           "not supported"},
          {chat_of(R"([{"type": "document", "source": {"type": "text"},
           "citations": {"enabled": true}}])"_j),
           "citations.enabled", "false"},
          {chat_of(R"([{"type": "image", "transformations": {"oversized_image": "error"}}])"_j),
           "oversized_image", "downsize"},
          {chat_of(R"([{"type": "tool_result", "tool_use_id": "t", "status": "running"}])"_j),
           "status", "running"},
      });
}

TEST(ClientFields, OfOpenAiThatCannotBeHonouredAreRefused) {
  TestServer server;
  expect_refusals(
      server, kResponses, kInput,
      {
          {R"({"reasoning": {"mode": "pro"}})"_j, "reasoning.mode", "standard"},
          {R"({"reasoning": {"context": "all_turns"}})"_j, "reasoning.context", "current_turn"},
          {R"({"reasoning": {"experimental": {"persistent": {}}}})"_j,
           "reasoning.experimental.persistent", "not supported"},
          {R"({"prompt_cache_options": {"prewarm": true}})"_j, "prompt_cache_options.prewarm",
           "false"},
          {R"({"image": {"context_compression": "enabled"}})"_j, "image.context_compression",
           "disabled"},
          {R"({"tools": [{"type": "function", "name": "f", "async": true}]})"_j, "tools[0].async",
           "false"},
      });
  expect_refusals(
      server, kChat, kHello,
      {{chat_of(R"([{"type": "image_url", "image_url": {"url": "", "detail": "fine"}}])"_j),
        "messages[0].content[0].image_url.detail", "original"}});
  expect_refusals(server, kImages, {{"prompt", "a"}},
                  {{{{"complexity", "low"}}, "complexity", "not supported"},
                   {{{"frame_duration_ms", 10}}, "frame_duration_ms", "not supported"}});
}

}  // namespace
}  // namespace quern::testing
