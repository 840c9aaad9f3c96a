// Faults that other engines have shipped, a test for each, as a client would meet them.
#include <cstring>
#include <sstream>

#include "api/test_server.h"
#include "media/picture_encoding.h"
#include "media/sound.h"
#include "support/sounds.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

const Json kHello = chat_of("Hello");
const Json kSwitch = with(kHello, R"({"tools": [{"type": "function", "function": {"name": "other"}},
  {"type": "function", "function": {"name": "switch", "parameters": {"type": "object",
   "properties": {"on": {"type": "boolean"}}, "required": ["on"], "additionalProperties": false}}}],
  "max_tokens": 300})"_j);
const fs::path kPictures = "tests/fixtures/media/pictures";
const fs::path kClips = "tests/fixtures/media/clips";

int cached_tokens(const Received& reply) {
  return reply.body.at("usage").at("prompt_tokens_details").at("cached_tokens");
}

/// The content, which must be the same streamed and whole.
std::string content_of(TestServer& server, std::string_view script, const Json& request) {
  const std::string whole = server.say(script).post(kChat, request).content();
  EXPECT_EQ(server.say(script).stream(kChat, request).joined("/choices/0/delta/content"), whole);
  return whole;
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

/// Tells what the model perceives by the odds of its next token.
class MediaFaults : public ::testing::Test {
 protected:
  Received ask(const Json& part) {
    const Json odds = R"({"max_tokens": 1, "logprobs": true, "top_logprobs": 3})"_j;
    return server_.say("a").post(kChat, with(chat_of(Json::array({part})), odds));
  }

  Json impression_of(const Json& part) {
    const Received reply = ask(part);
    EXPECT_EQ(reply.status, 200) << reply.text;
    return reply.body.at("choices").at(0).at("logprobs");
  }

  /// tests/media holds the decoders to their references; the route must not get in between.
  void expect_seen_as_decoded(const std::string& name) {
    const std::string plain = encode_picture(decode_picture(MediaSource(kPictures / name)));
    EXPECT_EQ(impression_of(picture_part(read_file(kPictures / name))),
              impression_of(picture_part(plain)))
        << name;
  }

  void expect_heard_as_decoded(const std::string& name) {
    const std::vector<float> samples = decode_sound(MediaSource(kClips / name), 10 * kSampleRate);
    EXPECT_EQ(impression_of(audio_part(read_file(kClips / name))),
              impression_of(audio_part(float_wav(samples))))
        << name;
  }

  static std::string float_wav(const std::vector<float>& samples) {
    std::string bytes = wav_of_bursts(0);
    const auto set = [&](size_t at, auto field) { std::memcpy(&bytes[at], &field, sizeof field); };
    const auto size = static_cast<uint32_t>(samples.size() * sizeof(float));
    set(4, 36 + size);
    set(20, uint16_t{3});  // floats
    set(28, uint32_t{4 * kSampleRate});
    set(32, uint16_t{4});
    set(34, uint16_t{32});
    set(40, size);
    return bytes.append(reinterpret_cast<const char*>(samples.data()), size);
  }

  TestServer server_{{{fixture("models/gemma4-e")}, {.reuse_cache = false, .streams = 1}}};
};

TEST_F(MediaFaults, FormatRefusedOrMislabelled) {
  for (const char* name : {"really-png.jpg", "progressive.jpg", "lossy.webp", "interlaced.gif"}) {
    expect_seen_as_decoded(name);
  }
  for (const char* name : {"stereo.flac", "stereo.mp3", "vorbis.ogg", "opus.ogg"}) {
    expect_heard_as_decoded(name);
  }
  const Received unknown = ask(picture_part("....ftypheic and so on"));
  EXPECT_EQ(unknown.status, 400);
  EXPECT_THAT(unknown.error(), HasSubstr("HEIC"));
  EXPECT_THAT(ask(picture_part(wav_of_bursts(1))).error(), HasSubstr("WAV"));
}

TEST_F(MediaFaults, FormatRefusedOrMislabelledThatNeedsFfmpeg) {
  const Received reply = ask(audio_part(read_file(kClips / "voice.m4a")));
  if (reply.status == 400 && reply.error().find("ffmpeg") != std::string::npos)
    GTEST_SKIP() << reply.error();
  for (const char* name : {"voice.m4a", "browser.webm"}) expect_heard_as_decoded(name);
}

TEST_F(MediaFaults, RotatedTransparentCmykOr16BitImage) {
  for (int turn = 1; turn <= 8; ++turn)
    expect_seen_as_decoded(fmt::format("orientation-{}.jpg", turn));
  for (const char* name : {"rgba-8.png", "cmyk.jpg", "rgb-16.png"}) expect_seen_as_decoded(name);
  EXPECT_NE(impression_of(picture_part(read_file(kPictures / "orientation-1.jpg"))),
            impression_of(picture_part(read_file(kPictures / "orientation-3.jpg"))));
}

TEST_F(MediaFaults, TinyOrVeryThinImage) {
  EXPECT_EQ(ask(picture_part(encode_picture({{1, 1}, {9, 9, 9}}))).status, 200);
  EXPECT_EQ(ask(picture_part(read_file(kPictures / "4000x2.png"))).status, 200);
  std::string vast = read_file(kPictures / "interlaced.gif");
  vast.replace(6, 4, "\x60\xEA\x60\xEA");  // 60,000 pixels on a side
  EXPECT_THAT(ask(picture_part(vast)).error(),
              AllOf(HasSubstr("60000 x 60000"), HasSubstr("limit")));
}

TEST_F(MediaFaults, WrongRateChannelsOrSampleFormat) {
  for (const std::string name : {"u8", "s16", "s24", "s32", "mu-law", "rf64"}) {
    expect_heard_as_decoded(name + ".wav");
  }
}

TEST_F(MediaFaults, WavLengthFieldsWrong) {
  const std::string whole = wav_of_bursts(1);
  const Json impression = impression_of(audio_part(whole));
  EXPECT_NE(impression_of(audio_part(wav_of_bursts(0.5))), impression);
  for (const char filler : {'\0', '\xFF'}) {
    std::string streamed = whole;
    streamed.replace(4, 4, 4, filler).replace(40, 4, 4, filler);
    streamed.insert(36, std::string("junk\4\0\0\0abcd", 12));
    EXPECT_EQ(impression_of(audio_part(streamed)), impression) << int{filler};
  }
}

TEST(VectorFaults, EmbeddingLimitedByBatchSettingsOrBatchDependent) {
  TestServer server({{fixture("encoders/gemma2")}, {.deterministic = true}});
  const int context = server.get("/v1/models/gemma2").body.at("context_length");
  ASSERT_GT(context, ScriptedDevice::kStepTokens);
  const Json inputs = {std::vector(context, 30), std::vector(3, 31), std::vector(100, 32)};
  const Json batched = server.post(kEmbeddings, {{"input", inputs}}).body.at("data");
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_EQ(server.post(kEmbeddings, {{"input", inputs[i]}}).body["data"][0]["embedding"],
              batched.at(i).at("embedding"));
  }
}

/// Makes every weight of a safetensors file a NaN.
void poison(const TemporaryFolder& folder, const fs::path& file) {
  std::string bytes = read_file(folder.path() / file);
  uint64_t header = 0;
  std::memcpy(&header, bytes.data(), sizeof header);
  std::fill(bytes.begin() + static_cast<int64_t>(sizeof header + header), bytes.end(), '\xFF');
  folder.write(file, bytes);
}

TEST(VectorFaults, EmbeddingHeadMissingOrOverflow) {
  const TemporaryFolder dense;
  const TemporaryFolder headless;
  const TemporaryFolder broken;
  Hosting hosting{{fixture("encoders/bert"), copy_of("encoders/bert", dense),
                   copy_of("encoders/gemma2", headless), copy_of("encoders/gemma1", broken),
                   copy_of("pictures/z-image", broken)}};
  fs::copy("tests/fixtures/encoders/bert+dense", dense.path() / "bert",
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  fs::remove(headless.path() / "gemma2/modules.json");
  poison(broken, "gemma1/model.safetensors");
  poison(broken, "z-image/vae/diffusion_pytorch_model.safetensors");
  TestServer server(hosting);
  const auto embed = [&](const char* model) {
    return server.post(kEmbeddings, {{"model", model}, {"input", "rain"}});
  };
  EXPECT_NE(embed("copy of bert").body.at("data"), embed("bert").body.at("data"));
  EXPECT_THAT(server.service().model("copy of gemma2").notes,
              ::testing::Contains(HasSubstr("modules.json")));
  EXPECT_EQ(embed("copy of gemma1").status, 500);
  EXPECT_EQ(server.post(kImages, {{"prompt", "a"}, {"size", "32x32"}, {"steps", 1}}).status, 500);
}

TEST(HostFaults, ModelFileShortOrDamaged) {
  const TemporaryFolder folder;
  const ModelSource damaged = copy_of("models/gemma4-e", folder);
  const fs::path weights = damaged.path / "model.safetensors";
  fs::resize_file(weights, fs::file_size(weights) - 100);
  TestServer server({{damaged, {"scripted"}}});
  const Received refused = server.post(kChat, with(kHello, {{"model", damaged.name}}));
  EXPECT_EQ(refused.status, 500);
  EXPECT_THAT(refused.error(), AllOf(HasSubstr("model.safetensors"), HasSubstr("bytes")));
  EXPECT_EQ(server.get("/v1/models").body.at("data").size(), 1);
  EXPECT_EQ(server.say("Fine").post(kChat, kHello).content(), "Fine");
}

TEST(HostFaults, OutOfMemory) {
  constexpr int kContext = 512;
  const ModelSource model{.name = "scripted", .context = kContext};
  const ModelStatus roomy = TestServer({{model}, {.streams = 8}}).service().model("scripted");
  const int64_t page_bytes = roomy.footprint.cache / roomy.statistics.pages;
  const int64_t memory = roomy.footprint.total() - roomy.footprint.cache + 12 * page_bytes;
  TestServer server({{model, fixture("pictures/z-image")}, {.memory = memory, .streams = 8}});
  EXPECT_THAT(server.post(kImages, {{"model", "z-image"}, {"prompt", "a"}}).error(),
              HasSubstr("--memory"));
  EXPECT_EQ(server.post(kChat, chat_of(std::string(kContext, 'x'))).status, 400)
      << "it can never fit";

  // Each needs most of the cache, so they have to evict, wait and make way for each other.
  std::vector<std::shared_ptr<Pending>> requests;
  server.device().hold_after(0);
  for (char letter = 'a'; letter < 'g'; ++letter) {
    requests.push_back(
        server.begin(kChat, with(chat_of(std::string(kContext / 4, letter)),
                                 {{"max_tokens", kContext / 2}, {"ignore_eos", true}})));
  }
  server.device().release();
  for (const auto& request : requests) {
    EXPECT_EQ(request->wait().body.at("usage").at("completion_tokens"), kContext / 2);
  }
  EXPECT_GT(server.service().model("scripted").statistics.preemptions, 0);
}

}  // namespace
}  // namespace quern::testing
