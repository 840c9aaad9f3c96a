#include "api/test_server.h"

namespace quern::testing {
namespace {

const Json kHello = {{"input", "Hello"}};
const Json kWeather = with(kHello, R"({"tools": [{"type": "function", "name": "weather",
  "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}]})"_j);
const std::string kTurn = "<think>Hm.</think>Wait." + call_text("weather", R"({"city": "Oslo"})");

Json without_ids(Json items) {
  for (Json& item : items) {
    item.erase("id");
    item.erase("call_id");
  }
  return items;
}

TEST(Responses, AWholeResponseHasEveryKey) {
  TestServer server;
  const Json response = server.say(kTurn).post(kResponses, with(kWeather, {{"top_p", 0.7}})).body;
  for (const char* key : {"id", "created_at", "error", "incomplete_details", "instructions",
                          "tool_choice", "parallel_tool_calls", "metadata", "temperature"}) {
    EXPECT_TRUE(response.contains(key)) << key;
  }
  EXPECT_EQ(response.at("object"), "response");
  EXPECT_EQ(response.at("status"), "completed");
  EXPECT_EQ(response.at("tools"), kWeather["tools"]);
  EXPECT_EQ(response.at("top_p"), 0.7);
  EXPECT_EQ(without_ids(response.at("output")), R"([
    {"type": "reasoning", "status": "completed", "summary": [],
     "content": [{"type": "reasoning_text", "text": "Hm."}]},
    {"type": "message", "status": "completed", "role": "assistant",
     "content": [{"type": "output_text", "text": "Wait.", "annotations": []}]},
    {"type": "function_call", "status": "completed", "name": "weather",
     "arguments": "{\"city\": \"Oslo\"}"}])"_j);
  const Json& usage = response.at("usage");
  EXPECT_EQ(usage.at("output_tokens"), server.tokens_of(kTurn).size() + 1);
  EXPECT_EQ(usage.at("output_tokens_details"), R"({"reasoning_tokens": 5})"_j);
  EXPECT_EQ(usage.at("input_tokens_details"), R"({"cached_tokens": 0, "cache_write_tokens": 0})"_j);
}

TEST(Responses, AStreamKeepsTheOrderThatClientsRelyOn) {
  TestServer server;
  const Received stream = server.say(kTurn).stream(kResponses, kWeather);
  std::string outline;
  for (const std::string& name : stream.outline()) outline += name.substr(name.find('.') + 1) + " ";
  EXPECT_EQ(outline,
            "created in_progress output_item.added content_part.added reasoning_text.delta "
            "reasoning_text.done content_part.done output_item.done output_item.added "
            "content_part.added output_text.delta output_text.done content_part.done "
            "output_item.done output_item.added function_call_arguments.delta "
            "function_call_arguments.done output_item.done completed ");
  const Json& output = stream.events.back().at("response").at("output");
  for (size_t i = 0; i < stream.events.size(); ++i) {
    const Json& event = stream.events[i];
    EXPECT_EQ(event.at("type"), stream.names[i]);
    EXPECT_EQ(event.at("sequence_number"), i);
    if (event.contains("response")) continue;
    const Json& item = output.at(event.at("output_index").get<int>());
    EXPECT_EQ(event.contains("item") ? event["item"]["id"] : event.at("item_id"), item["id"]);
    EXPECT_EQ(event.contains("content_index"), !event.contains("item") && item.contains("content"));
    EXPECT_EQ(event.contains("logprobs"), stream.names[i].starts_with("response.output_text"));
    if (stream.names[i] == "response.output_item.done") {
      EXPECT_EQ(event["item"], item);
    }
  }
}

TEST(Responses, TheDeltasJoinedEqualTheWholeAnswer) {
  TestServer server;
  const Json whole = server.say(kTurn).post(kResponses, kWeather).body.at("output");
  const Received stream = server.say(kTurn).stream(kResponses, kWeather);
  EXPECT_EQ(without_ids(stream.events.back().at("response").at("output")), without_ids(whole));
  EXPECT_EQ(stream.joined("/delta"), R"(Hm.Wait.{"city": "Oslo"})");
}

TEST(Responses, EndsAsIncompleteOrFailed) {
  TestServer server;
  const Received cut =
      server.say("Long").stream(kResponses, with(kHello, {{"max_output_tokens", 2}}));
  EXPECT_EQ(cut.names.back(), "response.incomplete");
  const Json& response = cut.events.back().at("response");
  EXPECT_EQ(response.at("incomplete_details").at("reason"), "max_output_tokens");
  EXPECT_EQ(response.at("output").at(0).at("status"), "incomplete");

  server.device().say({'a', kNoToken});
  const Received broken = server.stream(kResponses, kHello);
  EXPECT_EQ(broken.names.back(), "response.failed");
  EXPECT_EQ(broken.joined("/response/error/code"), "server_error");

  const Received overflow = server.stream(kResponses, {{"input", std::string(3000, 'x')}});
  EXPECT_THAT(overflow.names,
              ElementsAre("response.created", "response.in_progress", "response.failed"));
  EXPECT_EQ(overflow.joined("/response/error/code"), "context_length_exceeded");
}

TEST(Responses, AnOverflowNamesTheModelThatWouldHaveAnswered) {
  TestServer server({.models = {fixture("encoders/bert"), {"scripted"}}});
  const Received overflow = server.stream(kResponses, {{"input", std::string(3000, 'x')}});
  ASSERT_EQ(overflow.names.back(), "response.failed");
  EXPECT_EQ(overflow.events.back().at("response").at("model"), "scripted");
}

TEST(Responses, ASilenceIsBrokenByAnEvent) {
  TestServer server;
  server.say("a").device().hold_after(0);
  const auto pending = server.begin(kResponses, with(kHello, {{"stream", true}}));
  pending->time_passes();
  server.device().release();
  const Received stream = pending->wait();
  EXPECT_EQ(stream.names.at(2), "response.in_progress");
  EXPECT_EQ(stream.events.back().at("sequence_number"), stream.events.size() - 1);
}

TEST(Responses, CustomToolsTakeFreeTextAndNamespacesComeBack) {
  std::vector<std::string> notes;
  Hosting hosting = kUncached;
  hosting.api.note = [&](std::string_view line) { notes.emplace_back(line); };
  TestServer server(hosting);
  Json request = R"({"input": [{"role": "user", "content": "Go"}], "tools": [
    {"type": "web_search"},
    {"type": "custom", "name": "patch",
     "format": {"type": "grammar", "syntax": "regex", "definition": "[+-].*"}},
    {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]}]})"_j;
  const std::string calls =
      call_text("patch", R"({"input": "+a\n\"b\""})") + "\n" + call_text("crm__find", "{}");
  const Received stream = server.say(calls).stream(kResponses, request);
  const Json output = stream.events.back().at("response").at("output");
  EXPECT_EQ(without_ids(output), R"([
    {"type": "custom_tool_call", "status": "completed", "name": "patch", "input": "+a\n\"b\""},
    {"type": "function_call", "status": "completed", "name": "find", "namespace": "crm",
     "arguments": "{}"}])"_j);
  EXPECT_EQ(stream.joined("/delta"), "+a\n\"b\"{}");
  EXPECT_EQ(stream.joined("/input"), "+a\n\"b\"");
  EXPECT_THAT(notes, ElementsAre(HasSubstr("web_search")));

  for (const Json& item : output) request["input"] += item;
  for (const Json& item : output) {
    request["input"] += {{"type", item["type"].get<std::string>() + "_output"},
                         {"call_id", item["call_id"]},
                         {"output", R"([{"type": "input_text", "text": "done"}])"_j}};
  }
  EXPECT_THAT(server.prompt_heard(kResponses, request),
              AllOf(HasSubstr("[+-].*"), HasSubstr(R"({"input": "+a\n\"b\""})"),
                    HasSubstr(R"({"name": "crm__find", "arguments": {}})"),
                    HasSubstr("<tool_response>done")));
}

TEST(Responses, APreviousResponseIsContinuedWithoutItsInstructions) {
  TestServer server(kUncached);
  const Json first =
      server.say(kTurn).post(kResponses, with(kWeather, {{"instructions", "Old"}})).body;
  const Json result = {{"type", "function_call_output"},
                       {"call_id", first.at("output").at(2).at("call_id")},
                       {"output", "Snow"}};
  Json items = chat_of("Hello")["messages"];
  for (const Json& item : first["output"]) items += item;
  items += result;
  const std::string prompt = server.prompt_heard(kResponses, with(kWeather, {{"input", items}}));
  EXPECT_THAT(prompt, AllOf(HasSubstr("Snow"), Not(HasSubstr("Old"))));
  EXPECT_EQ(
      server.prompt_heard(kResponses, with(kWeather, {{"input", Json::array({result})},
                                                      {"previous_response_id", first["id"]}})),
      prompt);
}

TEST(Responses, TheStoreForgetsWhatWasUsedLongestAgo) {
  TestServer server({.api = {.stored_bytes = 5000}});  // room for two of these
  const auto respond = [&](const Json& changes) {
    return server.say("").post(kResponses, with({{"input", std::string(900, 'x')}}, changes));
  };
  const auto is_stored = [&](const Received& response) {
    return respond({{"previous_response_id", response.body.at("id")}, {"store", false}}).status ==
           200;
  };
  const Received first = respond(Json::object());
  const Received second = respond(Json::object());
  EXPECT_FALSE(is_stored(respond({{"store", false}})));
  EXPECT_TRUE(is_stored(first));
  const Received third = respond(Json::object());
  EXPECT_FALSE(is_stored(second));
  EXPECT_TRUE(is_stored(first));
  EXPECT_TRUE(is_stored(third));
}

TEST(Responses, RefusalsNameTheField) {
  TestServer server;
  expect_refusals(
      server, kResponses, kHello,
      {
          {{{"input", nullptr}}, "input", "missing"},
          {R"({"input": [{"type": "item_reference", "id": "a"}]})"_j, "input[0].type",
           "item_reference"},
          {R"({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]})"_j,
           "input[0].content[0].file_id", "not supported"},
          {{{"background", true}}, "background", "not supported"},
          {{{"conversation", "c"}}, "conversation", "not supported"},
          {{{"previous_response_id", "resp_0"}}, "previous_response_id", "stored"},
          {{{"top_logprobs", 1}}, "top_logprobs", "chat"},
          {R"({"tool_choice": {"type": "web_search"}})"_j, "tool_choice.type", "web_search"},
          {R"({"tools": [{"type": "web_search"}], "tool_choice": "required"})"_j, "tool_choice",
           "no tool"},
          {R"({"text": {"format": {"type": "json_schema"}}})"_j, "text.format.schema", "missing"},
          {R"({"text": {"format": {"type": "json_schema", "strict": true,
           "schema": {"type": "array", "uniqueItems": true}}}})"_j,
           "text.format", "uniqueItems"},
      });
}

}  // namespace
}  // namespace quern::testing
