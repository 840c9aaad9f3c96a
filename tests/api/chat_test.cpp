// Chat completions and text completions.
#include <cmath>
#include <set>

#include "api/test_server.h"

namespace quern::testing {
namespace {

const Json kHello = chat_of("Hello");
const Json kTools = R"({"tools": [
  {"type": "function", "function": {"name": "weather", "description": "Forecasts",
   "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}},
  {"type": "function", "function": {"name": "time"}}]})"_j;
const std::string kTwoCalls = "<think>Ask twice.</think>One moment." +
                              call_text("weather", R"({"city": "Zürich"})") + "\n" +
                              call_text("time", "{}");

Json message_of(const Received& reply) {
  return reply.body.at("choices").at(0).at("message");
}

/// A letter for each chunk, without repeats in a row.
std::string shape_of(const Received& stream) {
  std::string shape;
  for (const Json& event : stream.events) {
    char letter = event.is_string() ? '.' : 'u';
    if (event.is_object() && !event.at("choices").empty()) {
      const Json& delta = event["choices"][0].at("delta");
      letter = delta.empty()                              ? 'f'
               : delta.contains("role")                   ? 'a'
               : delta.contains("reasoning")              ? 'r'
               : delta.contains("content")                ? 'c'
               : delta.at("tool_calls")[0].contains("id") ? 'T'
                                                          : 't';
    }
    if (!shape.ends_with(letter)) shape += letter;
  }
  return shape;
}

TEST(Chat, AWholeReplyHasEveryField) {
  TestServer server;
  const Received reply = server.say("<think>Hm.</think>Hi!").post(kChat, kHello);
  EXPECT_THAT(reply.body.at("id").get<std::string>(), ::testing::StartsWith("chatcmpl-"));
  EXPECT_EQ(reply.body.at("object"), "chat.completion");
  EXPECT_EQ(reply.body.at("model"), "scripted");
  EXPECT_GT(reply.body.at("created"), 1'700'000'000);
  EXPECT_EQ(reply.body.at("choices"), R"([{"index": 0,
    "message": {"role": "assistant", "content": "Hi!", "refusal": null, "reasoning": "Hm.",
                "reasoning_content": "Hm."},
    "logprobs": null, "finish_reason": "stop"}])"_j);
  EXPECT_EQ(reply.body.at("usage"), R"({"prompt_tokens": 25, "completion_tokens": 9,
    "total_tokens": 34, "prompt_tokens_details": {"cached_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 5}})"_j);
  EXPECT_EQ(reply.work.model, "scripted");
  EXPECT_EQ(reply.work.generated_tokens, 9);
}

TEST(Chat, AStreamKeepsTheOrderThatClientsRelyOn) {
  TestServer server;
  const Json request = with(kHello, kTools);
  EXPECT_EQ(shape_of(server.say(kTwoCalls).stream(kChat, request)), "arcTtTtf.");

  Received stream = server.say(kTwoCalls).stream(
      kChat, with(request, R"({"stream_options": {"include_usage": true}})"_j));
  EXPECT_EQ(shape_of(stream), "arcTtTtfu.");
  stream.events.pop_back();
  for (const Json& chunk : stream.events) {
    EXPECT_EQ(chunk.at("object"), "chat.completion.chunk");
    for (const char* key : {"id", "created", "model"})
      EXPECT_EQ(chunk.at(key), stream.events[0][key]);
    EXPECT_EQ(chunk.at("usage").is_null(), &chunk != &stream.events.back());
    for (const Json& choice : chunk["choices"]) {
      EXPECT_EQ(choice.at("finish_reason"), choice["delta"].empty() ? Json("tool_calls") : Json());
    }
  }
}

TEST(Chat, TheDeltasJoinedEqualTheWholeAnswer) {
  TestServer server;
  const Json request = with(kHello, kTools);
  const Json message = message_of(server.say(kTwoCalls).post(kChat, request));
  const Received stream = server.say(kTwoCalls).stream(kChat, request);
  EXPECT_EQ(message.at("content"), "One moment.");
  for (const std::string key : {"content", "reasoning", "reasoning_content"}) {
    EXPECT_EQ(stream.joined("/choices/0/delta/" + key), message.at(key));
  }
  std::vector<Json> functions;
  std::set<std::string> ids;
  const Json::json_pointer place("/choices/0/delta/tool_calls/0");
  for (const Json& chunk : stream.events) {
    if (!chunk.contains(place)) continue;
    const Json& piece = chunk[place];
    if (piece.contains("id")) {
      ids.insert(piece["id"]);
      functions.push_back(piece["function"]);
    } else {
      functions.back()["arguments"].get_ref<std::string&>() += piece["function"].at("arguments");
    }
    EXPECT_EQ(piece.at("index"), functions.size() - 1);
  }
  const Json& calls = message.at("tool_calls");
  EXPECT_THAT(functions, ElementsAre(calls[0]["function"], calls[1]["function"]));
  EXPECT_EQ(Json::parse(calls[0]["function"]["arguments"].get<std::string>())["city"], "Zürich");
  EXPECT_EQ(calls[1]["function"]["arguments"], "{}");
  EXPECT_EQ(ids.size(), 2);
}

TEST(Chat, SampledStreamsEqualTheirWholeAnswersChoiceByChoice) {
  TestServer server({.service = {.deterministic = true, .streams = 4}});
  for (int seed = 0; seed < 8; ++seed) {
    const Json request = with(
        kHello,
        {{"seed", seed}, {"n", 3}, {"max_tokens", 40}, {"logprobs", true}, {"top_logprobs", 2}});
    std::vector<std::string> texts(3);
    std::vector<Json> odds(3, Json::array());
    for (const Json& chunk : server.stream(kChat, request).events) {
      if (chunk.is_string()) continue;
      const Json& choice = chunk.at("choices").at(0);
      const Json content = choice["delta"].value("content", Json());
      if (content.is_string()) texts.at(choice["index"]) += content;
      if (choice["logprobs"].is_null()) continue;
      for (const Json& entry : choice["logprobs"]["content"]) odds.at(choice["index"]) += entry;
    }
    const Received whole = server.post(kChat, request);
    for (const Json& choice : whole.body.at("choices")) {
      EXPECT_EQ(choice["message"]["content"], texts.at(choice["index"]));
      EXPECT_EQ(choice["logprobs"]["content"], odds.at(choice["index"]));
    }
  }
}

TEST(Chat, AllDialectsGiveTheSameTokens) {
  TestServer server(kUncached);
  const Json chat = with(kTools, R"({"reasoning_effort": "high", "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Rain"}, {"type": "text", "text": "or?"}]},
    {"role": "assistant", "content": "I will look.", "reasoning": "Look it up.", "tool_calls": [
      {"id": "c1", "type": "function",
       "function": {"name": "weather", "arguments": "{\"z\": 1.50, \"a\": \"\\ud83c\\udf27\"}"}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "Wet"}]})"_j);
  const Json responses =
      R"({"instructions": "Be brief.", "reasoning": {"effort": "high"}, "input": [
    {"role": "user", "content": "Rain\nor?"},
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Look it up."}]},
    {"role": "assistant", "content": [{"type": "output_text", "text": "I will look."}]},
    {"type": "function_call", "id": "x", "call_id": "c1", "name": "weather",
     "arguments": "{\"z\":1.5,\"a\":\"🌧\"}"},
    {"type": "function_call_output", "call_id": "c1", "output": "Wet"}],
    "tools": [{"type": "function", "name": "weather", "description": "Forecasts",
               "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}},
              {"type": "function", "name": "time"}]})"_j;
  const Json messages = R"({"system": [{"type": "text", "text": "Be brief."}],
    "thinking": {"type": "enabled", "budget_tokens": 30000}, "messages": [
    {"role": "user", "content": "Rain\nor?"},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Look it up."},
      {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "I will look."},
      {"type": "tool_use", "id": "c1", "name": "weather", "input": {"z": 1.5, "a": "🌧"}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Wet"}]}],
    "tools": [{"name": "weather", "description": "Forecasts",
               "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}},
              {"name": "time"}]})"_j;
  const Json sampling = R"({"temperature": 0.9, "top_p": 0.95, "seed": 5, "max_tokens": 30,
                            "max_output_tokens": 30, "logit_bias": {"261": -100}})"_j;
  const std::string prompt = server.prompt_of(chat);
  EXPECT_THAT(prompt, AllOf(HasSubstr(R"("arguments": {"z": 1.5, "a": "🌧"})"),
                            HasSubstr("<think>Look it up.</think>"), HasSubstr("assistant high")));
  EXPECT_EQ(server.prompt_heard(kChat, with(chat, sampling)), prompt);
  EXPECT_EQ(server.prompt_heard(kResponses, with(responses, sampling)), prompt);
  EXPECT_EQ(server.prompt_heard(kMessages, with(messages, sampling)), prompt);

  server.device().say({});
  const Json answer = server.post(kChat, with(chat, sampling)).content();
  EXPECT_EQ(
      server.post(kResponses, with(responses, sampling)).body["output"][0]["content"][0]["text"],
      answer);
  EXPECT_EQ(server.post(kMessages, with(messages, sampling)).body["content"][0]["text"], answer);
}

TEST(Chat, EveryMessageThatItReturnsIsAcceptedBack) {
  TestServer server;
  for (const int limit : {3, 20, 70, 200}) {  // in the reasoning, the text, the arguments; whole
    Json request = with(with(kHello, kTools), {{"max_tokens", limit}});
    const Received reply = server.say(kTwoCalls).post(kChat, request);
    EXPECT_EQ(reply.body["choices"][0]["finish_reason"], limit == 200 ? "tool_calls" : "length");
    request["messages"] += message_of(reply);
    for (const Json& call : message_of(reply).value("tool_calls", Json::array())) {
      request["messages"] += {{"role", "tool"}, {"tool_call_id", call["id"]}, {"content", "ok"}};
    }
    request["messages"] += kHello["messages"][0];
    EXPECT_EQ(server.say("Yes").post(kChat, request).content(), "Yes") << limit;
  }
}

TEST(Chat, TheLimitIsTheOneAskedForOrTheContext) {
  TestServer server;
  const auto generated = [&](const Json& limits) {
    const Received reply = server.post(kChat, with(with(kHello, {{"ignore_eos", true}}), limits));
    EXPECT_EQ(reply.body.at("choices")[0]["finish_reason"], "length");
    return reply.body["usage"]["completion_tokens"].get<int>();
  };
  server.say("");
  EXPECT_EQ(generated({{"max_tokens", 9}, {"max_completion_tokens", 4.0}}), 4);
  EXPECT_EQ(generated({{"max_tokens", 9}, {"max_completion_tokens", nullptr}}), 9);
  EXPECT_NEAR(generated(Json::object()), kScriptedContext - 25, 1);
  EXPECT_NEAR(generated({{"max_tokens", 1e12}}), kScriptedContext - 25, 1);
}

TEST(Chat, EachSamplingFieldChangesTheAnswer) {
  TestServer server;
  const Json plain = with(kHello, R"({"seed": 1, "max_tokens": 100, "ignore_eos": true})"_j);
  const Json answer = server.post(kChat, plain).content();
  const Json ignored =
      R"({"user": "u", "metadata": {"a": "b"}, "service_tier": "auto", "stop": null,
    "prompt_cache_key": "k", "tools": null, "top_k": -1, "not_a_field": [1]})"_j;
  EXPECT_EQ(server.post(kChat, with(plain, ignored)).content(), answer);
  for (const Json& change : R"([{"seed": -2}, {"temperature": 0.3}, {"top_p": 0.3}, {"top_p": 0},
      {"top_k": 2}, {"min_p": 0.5}, {"presence_penalty": 2}, {"frequency_penalty": 2},
      {"repetition_penalty": 3}])"_j) {
    EXPECT_NE(server.post(kChat, with(plain, change)).content(), answer) << change;
  }
  EXPECT_EQ(server.post(kChat, with(plain, R"({"logit_bias": {"65": 100}})"_j)).content(),
            std::string(100, 'A'));
}

TEST(Chat, EffortAndTemplateArgumentsReachTheTemplate) {
  TestServer server;
  const auto ending = [&](const Json& changes) {
    const std::string prompt = server.prompt_of(with(kHello, changes));
    return prompt.substr(prompt.rfind("assistant") + 9);
  };
  EXPECT_EQ(ending({{"reasoning_effort", "none"}}), "\n<think></think>");
  EXPECT_EQ(ending({{"reasoning_effort", "minimal"}}), " low\n");
  EXPECT_EQ(ending({{"reasoning_effort", "medium"}}), " medium\n");
  EXPECT_EQ(ending({{"reasoning_effort", "max"}}), " high\n");
  EXPECT_EQ(ending(R"({"chat_template_kwargs": {"mood": "calm"}})"_j), " calm\n");
}

TEST(Chat, LogprobsCoverTheContentAndCarryItsBytes) {
  TestServer server;
  const Received reply = server.say("<think>x</think>aé")
                             .post(kChat, with(kHello, {{"logprobs", true}, {"top_logprobs", 3}}));
  const Json& entries = reply.body.at("choices")[0]["logprobs"]["content"];
  ASSERT_EQ(entries.size(), 3);
  EXPECT_EQ(entries[0]["token"], "a");
  EXPECT_EQ(entries[1]["token"], "bytes:\\xc3");
  EXPECT_EQ(entries[2]["bytes"], Json::array({0xA9}));
  for (const Json& entry : entries) {
    ASSERT_EQ(entry.at("top_logprobs").size(), 3);
    EXPECT_LE(entry["logprob"], entry["top_logprobs"][0]["logprob"]);
    EXPECT_LT(entry["top_logprobs"][0]["logprob"], 0);
  }
}

TEST(Chat, RefusalsNameTheField) {
  TestServer server;
  const auto saying = [](const char* message) {
    return Json{{"messages", {Json::parse(message)}}};
  };
  expect_refusals(
      server, kChat, kHello,
      {
          {{{"messages", nullptr}}, "messages", "missing"},
          {{{"messages", Json::array()}}, "messages", "empty"},
          {{{"messages", {7}}}, "messages[0]", "is 7: expected an object"},
          {saying(R"({"role": "king", "content": ""})"), "messages[0].role", "\"king\""},
          {saying(R"({"role": "user"})"), "messages[0].content", "missing"},
          {saying(R"({"role": "user", "content": [{"type": "file"}]})"),
           "messages[0].content[0].type", "file"},
          {saying(R"({"role": "tool", "content": ""})"), "messages[0].tool_call_id", "missing"},
          {saying(
               R"({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "[]"}}]})"),
           "messages[0].tool_calls[0].function.arguments", "JSON object"},
          {{{"temperature", "hot"}}, "temperature", "number from 0 to 2"},
          {{{"top_p", 1.5}}, "top_p", "1.5"},
          {{{"n", 0}}, "n", "integer from 1"},
          {{{"max_tokens", 2.5}}, "max_tokens", "2.5"},
          {{{"seed", 1e30}}, "seed", "64 bits"},
          {{{"stream", "yes"}}, "stream", "true or false"},
          {{{"stop", {1}}}, "stop[0]", "string"},
          {{{"stop", std::vector<std::string>(65, "x")}}, "stop", "64"},
          {{{"top_logprobs", 2}}, "top_logprobs", "logprobs"},
          {R"({"logit_bias": {"cat": 1}})"_j, "logit_bias", "cat"},
          {R"({"logit_bias": {"99999": 1}})"_j, "logit_bias", "99999"},
          {{{"reasoning_effort", "lots"}}, "reasoning_effort", "xhigh"},
          {{{"tool_choice", "required"}}, "tool_choice", "no tool"},
          {with(kTools, R"({"tool_choice": {"type": "function", "function": {"name": "g"}}})"_j),
           "tool_choice", "\"g\""},
          {{{"tools", {kTools["tools"][1], kTools["tools"][1]}}}, "tools[1]", "second"},
          {R"({"response_format": {"type": "json_schema"}})"_j, "response_format.json_schema",
           "missing"},
          {R"({"response_format": {"type": "json_schema", "json_schema": {"strict": true,
           "schema": {"type": "array", "uniqueItems": true}}}})"_j,
           "response_format", "uniqueItems"},
          {{{"functions", Json::array()}}, "functions", "not supported"},
          {{{"modalities", {"text", "audio"}}}, "modalities[1]", "audio"},
          {{{"verbosity", "low"}}, "verbosity", "low"},
      });
}

TEST(Chat, AFailureAfterTheHeadIsTheLastEvent) {
  TestServer server;
  server.device().say({'a', 'b', kNoToken});
  const Received stream = server.stream(kChat, kHello);
  EXPECT_EQ(stream.joined("/choices/0/delta/content"), "ab");
  EXPECT_EQ(stream.events.back().at("error").at("type"), "server_error");

  server.device().say({kNoToken});
  const Received whole = server.post(kChat, kHello);
  EXPECT_EQ(whole.status, 500);
  EXPECT_EQ(whole.headers.at("x-should-retry"), "false");
  EXPECT_EQ(server.say("Well").post(kChat, kHello).content(), "Well");
}

TEST(Completions, PromptsOfEveryFormAreNumberedBySample) {
  TestServer server(kUncached);
  EXPECT_EQ(server.prompt_heard(kCompletions, {{"prompt", "Hi"}}), "<s>Hi");
  EXPECT_EQ(server.prompt_heard(kCompletions, {{"prompt", {72, 105}}}), "Hi");
  server.device().say({});
  const Json request = R"({"prompt": [[65], [66, 67]], "n": 2, "echo": true, "max_tokens": 0})"_j;
  const Received reply = server.post(kCompletions, request);
  EXPECT_EQ(reply.body.at("object"), "text_completion");
  std::vector<std::string> texts;
  for (const Json& choice : reply.body.at("choices")) {
    EXPECT_EQ(choice.at("index"), texts.size());
    texts.push_back(choice.at("text"));
  }
  EXPECT_THAT(texts, ElementsAre("A", "A", "BC", "BC"));
  EXPECT_EQ(reply.body["usage"]["prompt_tokens"], 3);
}

TEST(Completions, EchoScoresATextAsItWasGenerated) {
  TestServer server;
  const auto odds_of = [&](const Json& request) {
    return server.say("cde").post(kCompletions, request).body.at("choices")[0].at("logprobs");
  };
  const Json generated = odds_of(R"({"prompt": [97, 98], "max_tokens": 3, "logprobs": 2})"_j);
  const Json scored = odds_of(
      R"({"prompt": [97, 98, 99, 100, 101], "max_tokens": 0, "logprobs": 0, "echo": true})"_j);
  EXPECT_EQ(scored.at("tokens"), R"(["a", "b", "c", "d", "e"])"_j);
  EXPECT_EQ(scored.at("text_offset"), "[0, 1, 2, 3, 4]"_j);
  EXPECT_EQ(scored.at("token_logprobs")[0], nullptr);
  EXPECT_EQ(scored.at("top_logprobs")[0], nullptr);
  for (int i = 0; i < 3; ++i) {
    EXPECT_NEAR(scored["token_logprobs"][i + 2], generated.at("token_logprobs").at(i), 0.05);
    EXPECT_GE(generated.at("top_logprobs")[i].size(), 2);
    EXPECT_EQ(generated["top_logprobs"][i].at(generated["tokens"][i].get<std::string>()),
              generated["token_logprobs"][i]);
  }
}

TEST(Completions, TheDeltasJoinedEqualTheWholeAnswer) {
  TestServer server({.service = {.deterministic = true, .streams = 4}});
  const Json request = R"({"prompt": "Once", "seed": 3, "echo": true, "logprobs": 1})"_j;
  const Json whole = server.post(kCompletions, request).body.at("choices")[0];
  Received stream = server.stream(kCompletions, request);
  EXPECT_EQ(stream.joined("/choices/0/text"), whole["text"]);
  EXPECT_EQ(stream.joined("/choices/0/finish_reason"), "length");
  EXPECT_EQ(stream.events.back(), "[DONE]");
  stream.events.pop_back();
  for (const auto& [key, values] : whole["logprobs"].items()) {
    Json joined = Json::array();
    for (const Json& chunk : stream.events) {
      for (const Json& value : chunk["choices"][0]["logprobs"].at(key)) joined.push_back(value);
    }
    EXPECT_EQ(joined, values) << key;
    EXPECT_EQ(values.size(), 5 + 16);
  }
}

TEST(Completions, RefusalsNameTheField) {
  TestServer server;
  expect_refusals(server, kCompletions, {{"prompt", "a"}},
                  {
                      {{{"prompt", nullptr}}, "prompt", "missing"},
                      {{{"prompt", Json::array()}}, "prompt", "empty"},
                      {{{"prompt", {1, -1}}}, "prompt[1]", "-1"},
                      {{{"prompt", {1, 70'000}}}, "prompt", "70000"},
                      {{{"max_tokens", 0}}, "max_tokens", "from 1"},
                      {{{"logprobs", true}}, "logprobs", "integer"},
                      {{{"suffix", "end"}}, "suffix", "middle"},
                      {{{"best_of", 3}}, "best_of", "n"},
                  });
}

}  // namespace
}  // namespace quern::testing
