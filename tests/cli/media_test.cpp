// Pictures, video and speech through the real program, on the tiny Gemma 4 models.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/subprocess.h"
#include "cli/checks.h"
#include "support/files.h"
#include "support/sounds.h"

namespace quern::testing {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;

const std::string kModels = "tests/fixtures/models/";
const std::string kModel = kModels + "gemma4-e";
const std::string kWide = kModels + "gemma4-media/wide.png";
const std::string kTall = kModels + "gemma4-media/tall.png";
const std::string kClip = kModels + "gemma4-media/clip.wav";

json answer(const Words& arguments, const std::string& model = kModel) {
  return json_of(Words{"run", model, "-n", "12", "--temp", "0"} + arguments);
}

TEST(CliMedia, AnswersAboutPicturesAndSound) {
  for (const std::string model : {"gemma4-e-mlx", "gemma4-unified-q4.gguf"}) {
    const auto about = [&](const Words& media) {
      return answer(Words{"what?", "--image-tokens", "70"} + media, kModels + model);
    };
    const int words = about({})["prompt_tokens"];
    const json all = about({"--image", kWide, "--audio", kClip, "--image", kTall});
    EXPECT_EQ(all["prompt_tokens"], words + (60 + 2) + (60 + 2) + (30 + 2));
    EXPECT_GT(all["media_seconds"], 0);
  }
}

TEST(CliMedia, TakesARecordingAsTheWholeQuestion) {
  EXPECT_EQ(answer({"--audio", kClip})["ids"], answer({"", "--audio", kClip})["ids"]);
}

TEST(CliMedia, TakesItsBudgetFromTheFlagOrTheProcessor) {
  const TemporaryFolder folder;
  std::filesystem::copy(kModel, folder.path());
  folder.write("processor_config.json", R"({"image_processor": {"max_soft_tokens": 140}})");
  const auto tokens = [](const Words& flags, const std::string& model) {
    return answer(Words{"--raw", "--image", kWide} + flags, model)["prompt_tokens"];
  };
  constexpr int kAround = 3;  // <bos> and two markers
  EXPECT_EQ(tokens({}, kModel), 20 * 13 + kAround);
  EXPECT_EQ(tokens({}, folder.path()), 14 * 9 + kAround);
  EXPECT_EQ(tokens({"--image-tokens", "70"}, folder.path()), 10 * 6 + kAround);
}

TEST(CliMedia, TakesVideoAsFrames) {
  if (!find_program("ffmpeg")) GTEST_SKIP() << "ffmpeg is not on the PATH";
  const std::string video = "tests/fixtures/media/clips/short.webm";
  const int frames = static_cast<int>(json_of({"inspect", video})["frame_seconds"].size());
  const int tokens = answer({"--raw", "--video", video, "--context", "3000"})["prompt_tokens"];
  // Each has a space or <bos>, "00:00 ", two markers, and up to 70 soft tokens.
  EXPECT_EQ(tokens % frames, 0);
  EXPECT_THAT(tokens / frames - 9, AllOf(::testing::Ge(50), ::testing::Le(70)));
}

TEST(CliMedia, ScoresIdsAsItScoresTheirText) {
  const TemporaryFolder folder;
  const auto logits = [&](const Words& input, const std::string& model) {
    const std::string file = folder.path() / "logits.npy";
    json_of(Words{"score", model, "--logits", file} + input);
    return read_file(file);
  };
  std::string text = "a<|audio>";
  for (int token = 0; token < 30; ++token) text += "<|audio|>";
  const std::string listed = run_quern({"tokenize", kModel, "<bos>" + text + "<audio|>b"}).out;
  std::string ids;
  for (const json& id : json::parse(listed)) ids += (ids.empty() ? "" : ",") + id.dump();

  const std::string bare = folder.path() / "bare";
  std::filesystem::copy(kModel, bare);
  std::filesystem::remove(bare + "/tokenizer.json");
  const std::string heard = logits({"--ids", ids, "--audio", kClip}, bare);
  EXPECT_TRUE(heard == logits({"--text", "a<|audio|>b", "--audio", kClip}, kModel));
  EXPECT_FALSE(heard == logits({"--ids", ids}, bare));
  expect_refusal({"score", kModel, "--ids", "2,20", "--audio", kClip}, 1, "needs a run of 30");
}

TEST(CliMedia, RefusesWhatAModelCannotTake) {
  const TemporaryFolder folder;
  const std::string alone = folder.path() / "model.gguf";
  std::filesystem::copy(kModels + "gemma4-e-q4.gguf", alone);
  const std::string words = folder.write("words.png", "This is no picture at all.");
  const std::string cut = folder.write("cut.png", read_file(kWide).substr(0, 500));
  const auto refuses = [](const std::string& model, const Words& media, const std::string& reason) {
    expect_refusal(Words{"run", model, "hi"} + media, 1, reason);
  };
  refuses(kModels + "llama", {"--image", kWide}, "has no vision tower");
  refuses(kModels + "gemma4-dense", {"--audio", kClip}, "has no audio tower");
  refuses(alone, {"--image", kWide}, "mmproj");
  refuses("nobody/nothing", {"--image", "absent.png"}, "absent.png");
  refuses("nobody/nothing", {"--image", words}, "words.png");
  refuses(kModel, {"--image", cut}, "cut.png");
  refuses(kModel, {"--image", kClip}, "clip.wav");
  refuses(kModel, {"--audio", kWide}, "wide.png");
  refuses(kModel, {"--image", kWide, "--context", "100"}, "the context holds 100");
  expect_refusal({"run", kModel, "hi", "--image-tokens", "100"}, 2, "70, 140, 280, 560, 1120");
  expect_refusal({"transcribe", kModels + "gemma4-dense", kClip}, 1, "has no audio tower");
  expect_refusal({"bench", kModels + "llama", "--vision"}, 1, "has no vision tower");

  const Words named{"--image", kWide, "--mmproj", kModels + "mmproj-gemma4-e-q8_0.gguf"};
  EXPECT_EQ(answer(named, alone)["ids"],
            answer({"--image", kWide}, kModels + "gemma4-e-q4.gguf")["ids"]);
}

TEST(CliMedia, LeavesOutTowersThatDoNotFit) {
  const json whole = json_of({"inspect", kModel});
  const int64_t towers = whole["towers_footprint"]["total_bytes"];
  const Result result = run_quern({"inspect", kModel, "--memory", std::to_string(towers / 2)});
  EXPECT_EQ(result.code, 0);
  EXPECT_THAT(result.err, HasSubstr("leaving out pictures and sound"));
}

TEST(CliMedia, SaysWhenItCutsARecordingIntoClips) {
  const TemporaryFolder folder;
  const std::string talk = folder.write("talk.wav", wav_of_bursts(31));
  const Result result = run_quern({"run", kModel, "--audio", talk, "--context", "900", "-n", "1"});
  EXPECT_EQ(result.code, 0);
  EXPECT_THAT(result.err, HasSubstr("goes in as 2 clips"));
  expect_refusal({"run", kModel, "--audio", talk}, 1, "quern transcribe");
}

TEST(CliMedia, Transcribes) {
  const TemporaryFolder folder;
  const Words command{"transcribe", kModel,       folder.write("talk.wav", wav_of_bursts(35)),
                      "--context",  "1100",       "-n",
                      "4",          "--language", "german"};
  const json transcript = json_of(command);
  const json& segments = transcript["segments"];
  ASSERT_EQ(segments.size(), 2);
  EXPECT_EQ(transcript["duration"], 35);
  const std::string first = segments[0]["text"];
  const std::string second = segments[1]["text"];
  EXPECT_EQ(transcript["text"], first + " " + second);
  const Result plain = run_quern(command);
  EXPECT_EQ(plain.out, first + "\n" + second + "\n");
  EXPECT_THAT(plain.err, HasSubstr("is unfinished: raise -n"));
}

TEST(CliMedia, AttachesFilesInAChat) {
  Terminal terminal({"run", kModel, "-n", "1", "--image-tokens", "70", "--json"});
  const auto say = [&](const std::string& line, const std::string& awaited) {
    terminal.await_prompt();
    terminal.type(line + "\r");
    terminal.read_until(awaited);
  };
  const auto reply = [&] { return json::parse("{" + terminal.read_until("\n")); };
  say("/image absent.png", "quern: ");
  say("/image '" + kWide + "' ", "next message");
  say("what?", "{");
  const int first = reply()["prompt_tokens"];
  EXPECT_GT(first, 60);
  say("/audio " + kClip, "next message");
  say("/send", "{");
  const json second = reply();
  EXPECT_GE(second["cached_tokens"], first);
  EXPECT_GT(second["prompt_tokens"], first + 30);
  say("/clear", "/clear");
  say("what?", "{");
  EXPECT_EQ(reply()["prompt_tokens"], first - 62);
}

TEST(CliMedia, InspectsVerifiesAndTimesTheTowers) {
  const json described = json_of({"inspect", kModel});
  EXPECT_EQ(described["inputs"], json({"text", "image", "video", "audio"}));
  EXPECT_GT(described["towers_footprint"]["weights_bytes"], 0);
  EXPECT_EQ(json_of({"inspect", kModels + "llama"})["inputs"], json::array({"text"}));

  const json verified = json_of({"verify", kModel});
  std::vector<std::string> steps;
  for (const json& kernel : verified["kernels"]) steps.push_back(kernel["step"]);
  EXPECT_THAT(steps, AllOf(Contains("vision"), Contains("audio"), Contains("decode")));

  const json timed = json_of({"bench", kModel, "--vision", "--profile", "--runs", "1"});
  EXPECT_EQ(timed["patches"], 2520);
  EXPECT_GT(timed["vision_ms"], 0);
  EXPECT_FALSE(timed["vision_kernels"].empty());
}

}  // namespace
}  // namespace quern::testing
