// Faults with media, vectors, files and memory that other engines have shipped, a test for each.
// Interrupted downloads are in tests/hub, since no route downloads a model.
#include <cstring>

#include "api/test_server.h"
#include "media/picture_encoding.h"
#include "media/sound.h"
#include "support/decoded_sound.h"
#include "support/sounds.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

const fs::path kPictures = "tests/fixtures/media/pictures";
const fs::path kClips = "tests/fixtures/media/clips";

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
    const std::vector<float> samples = decode_sound(MediaSource(kClips / name));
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
  const Received refused = server.post(kChat, with(chat_of("Hello"), {{"model", damaged.name}}));
  EXPECT_EQ(refused.status, 500);
  EXPECT_THAT(refused.error(), AllOf(HasSubstr("model.safetensors"), HasSubstr("bytes")));
  EXPECT_EQ(server.get("/v1/models").body.at("data").size(), 1);
  EXPECT_EQ(server.say("Fine").post(kChat, chat_of("Hello")).content(), "Fine");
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

TEST(HostFaults, OutOfMemoryForNowIsA503AndTheNextRequestIsServed) {
  TestServer server(
      {{fixture("models/gemma4-e"), fixture("encoders/bert"), fixture("pictures/z-image")},
       {.streams = 1}});
  const Json picture = Json::array({picture_part(read_file(kPictures / "rgba-8.png"))});
  const std::pair<const char*, Json> requests[] = {
      {kChat, with(chat_of(picture), {{"max_tokens", 1}})},
      {kEmbeddings, {{"input", "rain"}}},
      {kImages, {{"prompt", "a"}, {"size", "32x32"}, {"steps", 1}}}};
  for (const auto& [path, body] : requests) {
    SCOPED_TRACE(path);
    server.device().run_short();
    const Received refused = server.post(path, body);
    ASSERT_EQ(refused.status, 503) << refused.text;
    EXPECT_EQ(refused.body.at("error").at("type"), "server_error");
    EXPECT_THAT(refused.error(), HasSubstr("out of memory"));
    EXPECT_TRUE(refused.headers.contains("Retry-After"));
    EXPECT_EQ(server.post(path, body).status, 200);
  }
}

}  // namespace
}  // namespace quern::testing
