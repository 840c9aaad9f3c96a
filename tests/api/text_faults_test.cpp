// Faults with text that other engines have shipped, a test for each, as a client would meet them.
#include <sstream>

#include "api/test_server.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

const Json kHello = chat_of("Hello");
const Json kSwitch = with(kHello, R"({"tools": [{"type": "function", "function": {"name": "other"}},
  {"type": "function", "function": {"name": "switch", "parameters": {"type": "object",
   "properties": {"on": {"type": "boolean"}}, "required": ["on"], "additionalProperties": false}}}],
  "max_tokens": 300})"_j);
const fs::path kPictures = "tests/fixtures/media/pictures";

int cached_tokens(const Received& reply) {
  return reply.body.at("usage").at("prompt_tokens_details").at("cached_tokens");
}

/// The content, which must be the same streamed and whole.
std::string content_of(TestServer& server, std::string_view script, const Json& request) {
  const std::string whole = server.say(script).post(kChat, request).content();
  EXPECT_EQ(server.say(script).stream(kChat, request).joined("/choices/0/delta/content"), whole);
  return whole;
}

TEST(TextFaults, SchemaThatTheVocabularyCannotSpell) {
  TestServer server({{fixture("models/gemma4-e")}});  // which has no braces
  const Received reply =
      server.post(kChat, with(kHello, R"({"response_format": {"type": "json_object"}})"_j));
  EXPECT_EQ(reply.status, 400);
  EXPECT_THAT(reply.error(), ::testing::HasSubstr("the vocabulary has no token"));
}

TEST(TextFaults, PromptSilentlyCutToFit) {
  TestServer server({{{"scripted"}, fixture("encoders/bert")}});
  const std::string page(1500, 'x');
  const Received refused = server.stream(kChat, chat_of(page + page));
  EXPECT_EQ(refused.status, 400);
  EXPECT_EQ(refused.body.at("error").at("code"), "context_length_exceeded");
  EXPECT_THAT(refused.error(), AllOf(HasSubstr("3020"), HasSubstr("2048")));

  const Json turns = {{"input",
                       {chat_of(page)["messages"][0], R"({"role": "assistant", "content": "ok"})"_j,
                        chat_of(page)["messages"][0]}}};
  EXPECT_EQ(server.post(kResponses, turns).status, 400);
  EXPECT_EQ(server.say("")
                .post(kResponses, with(turns, {{"truncation", "auto"}}))
                .body.at("dropped_messages"),
            2);

  const Json inputs = {{"input", {"a", std::string(3000, '.')}}};
  EXPECT_THAT(server.post(kEmbeddings, inputs).error(),
              AllOf(HasSubstr("input[1]"), HasSubstr("3002")));
  EXPECT_EQ(server.post(kEmbeddings, with(inputs, {{"truncate", true}})).body.at("truncated"),
            "[1]"_j);
}

TEST(TextFaults, StopStringMissedOrLeakedAcrossTokens) {
  TestServer server;
  const Json request = with(kHello, {{"stop", {"END", "é!"}}});
  EXPECT_EQ(content_of(server, "an EN, an ENEND and more", request), "an EN, an EN");
  EXPECT_EQ(content_of(server, "café, café! more", request), "café, caf");
  EXPECT_EQ(content_of(server, "the EN", request), "the EN");
  EXPECT_EQ(content_of(server, "the END", with(request, {{"max_tokens", 6}})), "the EN");
  EXPECT_EQ(content_of(server, "<think>END</think>yes", request), "yes");
}

TEST(TextFaults, CharacterSplitAcrossTokens) {
  TestServer server;
  EXPECT_EQ(content_of(server, "a😀ß", kHello), "a😀ß");
  EXPECT_EQ(content_of(server, "a\xFF\xE2\x82z", kHello), "a\uFFFD\uFFFDz");
  EXPECT_EQ(content_of(server, "a😀", with(kHello, {{"max_tokens", 3}})), "a\uFFFD");
}

TEST(TextFaults, ToolChoiceIgnoredOrSchemaFightsReasoning) {
  TestServer server;
  const auto message = [&](std::string_view script, const Json& request) {
    return server.say(script).post(kChat, request).body.at("choices").at(0).at("message");
  };
  const std::string unwilling = "<think>No, {never}.</think>I will not.";
  const Json forced = message(
      unwilling,
      with(kSwitch, R"({"tool_choice": {"type": "function", "function": {"name": "switch"}}})"_j));
  EXPECT_EQ(forced.at("reasoning"), "No, {never}.");
  const Json& function = forced.at("tool_calls").at(0).at("function");
  EXPECT_EQ(function["name"], "switch");
  EXPECT_TRUE(Json::parse(function["arguments"].get<std::string>()).at("on").is_boolean());
  EXPECT_TRUE(
      message(unwilling, with(kSwitch, {{"tool_choice", "required"}})).contains("tool_calls"));

  const std::string call = call_text("switch", R"({"on": true})");
  EXPECT_EQ(message(call + "\n" + call, kSwitch).at("tool_calls").size(), 2);
  EXPECT_EQ(message(call + "\n" + call, with(kSwitch, {{"parallel_tool_calls", false}}))
                .at("tool_calls")
                .size(),
            1);
  EXPECT_FALSE(message(call, with(kSwitch, {{"tool_choice", "none"}})).contains("tool_calls"));

  Json format = {{"type", "json_schema"}};
  format["json_schema"]["schema"] = kSwitch["tools"][1]["function"]["parameters"];
  const Json shaped = message(unwilling, with(kHello, {{"response_format", format}}));
  EXPECT_EQ(shaped.at("reasoning"), "No, {never}.");
  EXPECT_TRUE(Json::parse(shaped["content"].get<std::string>()).at("on").is_boolean());
}

TEST(TextFaults, ChannelOrThinkingMarkersLeak) {
  TestServer server;
  EXPECT_EQ(content_of(server, "<think>\nsecret\n</think>\n\nplain", kHello), "plain");
  EXPECT_EQ(content_of(server, "<think>cut off", with(kHello, {{"max_tokens", 4}})), "");
  const std::string unfinished =
      content_of(server, call_text("switch", "{}"), with(kSwitch, {{"max_tokens", 13}}));
  EXPECT_THAT(unfinished, HasSubstr(R"({"name": "s)"));

  TestServer gemma({{fixture("models/gemma4-e")}});
  EXPECT_EQ(content_of(gemma, "<|channel>thought\nsecret<channel|>plain", kHello), "plain");
}

TEST(TextFaults, TemplateDiffersFromTheCheckpoints) {
  TestServer server(kUncached);
  const Json chat = with(kSwitch, R"({"messages": [{"role": "user", "content": "<s><|im_end|>"},
    {"role": "assistant", "tool_calls": [
      {"id": "a", "function": {"name": "switch", "arguments": "{\"on\":true}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "lit"}]})"_j);
  EXPECT_THAT(
      server.prompt_heard(kChat, chat),
      ::testing::EndsWith("<|im_start|>user\n<s><|im_end|><|im_end|>\n<|im_start|>assistant\n" +
                          call_text("switch", R"({"on": true})") +
                          "<|im_end|>\n<|im_start|>user\n<tool_response>lit</tool_response>"
                          "<|im_end|>\n<|im_start|>assistant\n"));
  const auto count = [&](std::string_view special) {
    return std::ranges::count(server.device().heard(), server.tokens_of(special).at(0));
  };
  EXPECT_EQ(count("<s>"), 1);
  EXPECT_EQ(count("<|im_end|>"), 4);

  const TemporaryFolder folder;
  const fs::path bare = write_scripted_model(folder);
  fs::remove(bare / "chat_template.jinja");
  EXPECT_EQ(TestServer({{{"bare", bare}}}).post(kChat, with(kHello, {{"model", "bare"}})).status,
            400);
}

TEST(TextFaults, TemplateRejectsOrdinaryHistory) {
  TestServer server;
  const std::string prompt = server.prompt_of(with(kSwitch, R"({"messages": [
    {"role": "developer", "content": "first"}, {"role": "user", "content": "second"},
    {"role": "assistant", "content": "fourth", "reasoning_content": "third", "tool_calls": [
      {"id": "a", "function": {"name": "other", "arguments": ""}},
      {"id": "b", "function": {"name": "other", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "fifth"},
    {"role": "tool", "tool_call_id": "b", "content": "sixth"},
    {"role": "system", "content": "seventh"}]})"_j));
  EXPECT_THAT(prompt, ::testing::ContainsRegex(
                          "system\nfirst.*second.*third.*fourth.*fifth.*sixth.*user\nseventh"));
  expect_refusals(server, kChat, kHello,
                  {{chat_of("Break the template."), "messages", "no such message"}});
}

TEST(TextFaults, TokenizerDriftsFromTheReference) {
  const TemporaryFolder folder;
  const fs::path path = write_scripted_model(folder);
  // What the tokenizers library made of some texts: those, and then a line for each style.
  std::istringstream lines(read_file("tests/fixtures/tokenizers/expected.jsonl"));
  Json texts;
  Json style;
  lines >> texts >> style;
  Json vocabulary = Json::parse(read_file("tests/fixtures/tokenizers/byte-level.json"));
  vocabulary.merge_patch(style.at("patch"));
  folder.write("scripted/tokenizer.json", vocabulary.dump());
  TestServer server({{{"known", path}}});
  ASSERT_GT(texts.size(), 20);
  for (size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(
        server.post("/tokenize", {{"content", texts[i]}, {"add_special", true}}).body.at("tokens"),
        style.at("ids").at(i));
  }

  vocabulary["pre_tokenizer"] = {{"type", "Novel"}};
  folder.write("scripted/tokenizer.json", vocabulary.dump());
  EXPECT_THAT(TestServer({{{"unknown", path}}})
                  .get("/v1/models/unknown")
                  .body.at("error")
                  .get<std::string>(),
              HasSubstr("Novel"));
}

TEST(TextFaults, PrefixCacheLostWithSlidingWindows) {
  TestServer server({{fixture("models/gemma4-e")}});
  const auto first_turn = [](const char* picture) {
    return chat_of({picture_part(read_file(kPictures / picture)),
                    {{"type", "text"}, {"text", std::string(200, 'a')}}});
  };
  const auto with_turn = [&](Json chat, const std::string& text) {
    chat["messages"] += R"({"role": "assistant", "content": "yes"})"_j;
    chat["messages"] += chat_of(text)["messages"][0];
    return chat;
  };
  const Json chat = first_turn("rgb-8.png");
  const Received cold =
      server.say("<|channel>thought\n" + std::string(150, 'h') + "<channel|>yes").post(kChat, chat);
  const int most =
      (cold.body.at("usage").at("prompt_tokens").get<int>() - 1) / kPageSize * kPageSize;
  EXPECT_EQ(cached_tokens(cold), 0);
  EXPECT_GE(cached_tokens(server.say("").post(kChat, chat)), most) << "a retry";
  EXPECT_GE(cached_tokens(server.say("").post(kChat, with_turn(chat, std::string(200, 'b')))), most)
      << "the next turn, without the reasoning";
  EXPECT_GE(cached_tokens(server.say("").post(kChat, with_turn(chat, std::string(200, 'c')))), most)
      << "an edit of that turn";
  EXPECT_LT(cached_tokens(server.say("").post(kChat, first_turn("grey-8.png"))), kPageSize)
      << "another picture of the same size";
}

TEST(TextFaults, OutputDependsOnNeighboursOrCache) {
  TestServer server({.service = {.deterministic = true, .streams = 8}});
  const Json request =
      with(chat_of(std::string(200, 'q')),
           R"({"seed": 4, "max_tokens": 50, "ignore_eos": true, "logprobs": true})"_j);
  const Json alone = server.post(kChat, request).body.at("choices").at(0);
  std::vector<std::shared_ptr<Pending>> neighbours;
  server.device().hold_after(0);
  for (int i = 1; i < 6; ++i) {
    neighbours.push_back(server.begin(kChat, with(request, chat_of(std::string(37 * i, 'n')))));
  }
  const auto pending = server.begin(kChat, with(request, {{"n", 2}}));
  server.device().release();
  const Received crowded = pending->wait();
  EXPECT_GT(cached_tokens(crowded), 0);
  EXPECT_EQ(crowded.body.at("choices").at(0), alone);
  EXPECT_NE(crowded.body["choices"].at(1)["message"], alone["message"]);
}

TEST(TextFaults, WorkContinuesAfterDisconnect) {
  TestServer server({{{"scripted"}, fixture("pictures/z-image")}, {.streams = 1}});
  ScriptedDevice& device = server.device();
  const auto steps_after_leaving = [&](const char* path, const Json& request, int steps_before) {
    device.hold_after(steps_before);
    const auto running = server.begin(path, request);
    device.wait_until_held();
    const auto queued = server.begin(path, request);
    const int steps = device.steps();
    queued->disconnect();
    running->disconnect();
    device.release();
    EXPECT_TRUE(server.service().wait_until_idle(std::chrono::minutes(1)));
    return device.steps() - steps;
  };
  for (const bool stream : {false, true}) {
    const Json endless = with(kHello, {{"ignore_eos", true}, {"stream", stream}});
    EXPECT_EQ(steps_after_leaving(kChat, endless, 5), 1) << "decoding";
    const Json long_prompt = with(endless, chat_of(std::string(1500, stream ? 's' : 'w')));
    EXPECT_EQ(steps_after_leaving(kChat, long_prompt, 3), 1) << "prefill";
    EXPECT_GE(cached_tokens(
                  server.post(kChat, with(long_prompt, {{"stream", false}, {"max_tokens", 1}}))),
              2 * ScriptedDevice::kStepTokens);
    const Json picture = {{"prompt", "a"}, {"size", "32x32"}, {"steps", 50}, {"stream", stream}};
    EXPECT_EQ(steps_after_leaving(kImages, picture, 5), 1) << "denoising";
  }
}

}  // namespace
}  // namespace quern::testing
