#include <fmt/ranges.h>

#include "api/test_server.h"

namespace quern::testing {
namespace {

const Json kHello = with(chat_of("Hello"), {{"max_tokens", 100'000}});
const Json kWeather = with(kHello, R"({"tools": [{"name": "weather",
  "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}]})"_j);
const std::string kTurn = "<think>Hm.</think>Wait." + call_text("weather", R"({"city": "Oslo"})");

TEST(Messages, AWholeReplyHasItsBlocks) {
  TestServer server;
  Json message = server.say(kTurn).post(kMessages, kWeather).body;
  EXPECT_EQ(message.erase("id") + message.erase("usage") + message["content"][2].erase("id"), 3);
  EXPECT_EQ(message, R"({"type": "message", "role": "assistant", "model": "scripted", "content": [
    {"type": "thinking", "thinking": "Hm.", "signature": "unsigned"},
    {"type": "text", "text": "Wait."},
    {"type": "tool_use", "name": "weather", "input": {"city": "Oslo"}}],
    "stop_reason": "tool_use", "stop_sequence": null})"_j);
}

TEST(Messages, AStreamKeepsItsOrderAndJoinsToTheWholeAnswer) {
  TestServer server;
  const Received stream = server.say(kTurn).stream(kMessages, kWeather);
  std::vector<std::string> outline;
  for (size_t i = 0; i < stream.events.size(); ++i) {
    const Json& event = stream.events[i];
    EXPECT_EQ(event.at("type"), stream.names[i]);
    std::string step = event.value(Json::json_pointer("/delta/type"), stream.names[i]);
    if (event.contains("index")) step += event["index"].dump();
    if (outline.empty() || outline.back() != step) outline.push_back(step);
  }
  EXPECT_EQ(
      fmt::to_string(fmt::join(outline, " ")),
      "message_start content_block_start0 thinking_delta0 signature_delta0 "
      "content_block_stop0 content_block_start1 text_delta1 content_block_stop1 "
      "content_block_start2 input_json_delta2 content_block_stop2 message_delta message_stop");
  EXPECT_EQ(stream.events[0]["message"].at("content"), Json::array());
  EXPECT_EQ(stream.joined("/delta/thinking"), "Hm.");
  EXPECT_EQ(stream.joined("/delta/text"), "Wait.");
  EXPECT_EQ(stream.joined("/delta/partial_json"), R"({"city": "Oslo"})");
  EXPECT_EQ(stream.joined("/delta/stop_reason"), "tool_use");
}

TEST(Messages, EachEndingHasItsReason) {
  TestServer server;
  const auto ending = [&](const Json& changes) {
    const Json message = server.say("one two").post(kMessages, with(kHello, changes)).body;
    return Json{message.at("stop_reason"), message.at("stop_sequence")}.dump();
  };
  EXPECT_EQ(ending(Json::object()), R"(["end_turn",null])");
  EXPECT_EQ(ending({{"max_tokens", 2}}), R"(["max_tokens",null])");
  EXPECT_EQ(ending({{"stop_sequences", {"x", "tw"}}}), R"(["stop_sequence","tw"])");
  EXPECT_EQ(ending(chat_of(std::string(kScriptedContext - 23, 'x'))),
            R"(["model_context_window_exceeded",null])");
}

TEST(Messages, InputAndCachedTokensAddUpToTheCount) {
  TestServer server;
  const auto billed = [](std::string_view hash) {
    const std::string line = fmt::format("x-anthropic-billing-header: cch={};", hash);
    return with(kHello, {{"system",
                          {{{"type", "text"}, {"text", line}},
                           {{"type", "text"}, {"text", std::string(300, 's')}}}}});
  };
  const int steps = server.device().steps();
  const int count = server.post("/v1/messages/count_tokens", billed("a")).body.at("input_tokens");
  EXPECT_EQ(server.device().steps(), steps);
  EXPECT_EQ(server.say("").post(kMessages, billed("b")).body.at("usage").at("input_tokens"), count);

  const Received again = server.say("").stream(kMessages, billed("c"));
  for (const Json& usage : {again.events.at(0)["message"]["usage"], again.events.at(1)["usage"]}) {
    EXPECT_GE(usage.at("cache_read_input_tokens"), 256);
    EXPECT_EQ(usage.at("input_tokens").get<int>() + usage["cache_read_input_tokens"].get<int>() +
                  usage.at("cache_creation_input_tokens").get<int>(),
              count);
  }
}

TEST(Messages, ResultsComeFirstAndAFinalAssistantMessageIsContinued) {
  TestServer server(kUncached);
  const std::string prompt = server.prompt_heard(kMessages, with(kWeather, R"({"messages": [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "weather", "input": {}}]},
    {"role": "user", "content": [{"type": "text", "text": "Well?", "cache_control": {}},
      {"type": "tool_result", "tool_use_id": "t", "is_error": true,
       "content": [{"type": "text", "text": "no city"}]}]},
    {"role": "assistant", "content": "It is"}]})"_j));
  EXPECT_THAT(prompt,
              ::testing::EndsWith("<tool_response>Error: no city</tool_response><|im_end|>\n"
                                  "<|im_start|>user\nWell?<|im_end|>\n"
                                  "<|im_start|>assistant\nIt is"));
}

TEST(Messages, ThinkingBecomesALevel) {
  TestServer server(kUncached);
  const auto prompt = [&](const Json& changes) {
    return server.prompt_heard(kMessages, with(kHello, changes));
  };
  EXPECT_THAT(prompt(R"({"thinking": {"type": "disabled"}})"_j), HasSubstr("<think></think>"));
  EXPECT_THAT(prompt(R"({"thinking": {"type": "enabled", "budget_tokens": 1024}})"_j),
              HasSubstr(" low"));
  EXPECT_THAT(prompt(R"({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}})"_j),
              HasSubstr(" high"));
}

TEST(Messages, PingsFollowTheStartAndAFailureIsAnErrorEvent) {
  TestServer server;
  server.device().say({kNoToken});
  server.device().hold_after(0);
  const auto pending = server.begin(kMessages, with(kHello, {{"stream", true}}));
  pending->time_passes();
  pending->time_passes();
  server.device().release();
  const Received stream = pending->wait();
  EXPECT_THAT(stream.names, ElementsAre("message_start", "ping", "ping", "error"));
  EXPECT_EQ(stream.events.back().at("error").at("type"), "api_error");
}

TEST(Messages, RefusalsAreInItsOwnShape) {
  TestServer server;
  expect_refusals(
      server, kMessages, kHello,
      {
          {{{"max_tokens", nullptr}}, "max_tokens", "missing"},
          {{{"system", 5}}, "system", "list"},
          {R"({"thinking": {"type": "enabled"}})"_j, "thinking.budget_tokens", "missing"},
          {R"({"tool_choice": {"type": "any"}})"_j, "tool_choice", "no tool"},
          {chat_of(R"([{"type": "document", "source": {"type": "base64"}}])"_j),
           "messages[0].content[0].source.type", "base64"},
          {chat_of(std::string(3000, 'x')), "", "prompt is too long: 3020 tokens > 2048 maximum"},
      });
  const Received unknown = server.post(kMessages, with(kHello, {{"model", "other"}}));
  EXPECT_EQ(unknown.status, 404);
  EXPECT_EQ(unknown.body.at("error").at("type"), "not_found_error");
  EXPECT_EQ(unknown.body.at("request_id"), "req_1");
}

}  // namespace
}  // namespace quern::testing
