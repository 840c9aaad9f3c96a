// `image`, and `bench`, `inspect` and `verify` on the tiny pipeline.
#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <iterator>
#include <limits>
#include <set>

#include "base/npy_reader.h"
#include "base/npy_writer.h"
#include "cli/checks.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

const std::string kPipeline = "tests/fixtures/pictures/z-image";
const std::string kLora = kPipeline + ".lora.safetensors";
constexpr const char* kDecoder = "tests/fixtures/models/qwen3";

class Image : public ::testing::Test {
 protected:
  std::string path(const std::string& name) const { return folder_.path() / name; }
  int files() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  Words command(const std::string& out, const std::string& prompt = "a mill") const {
    return {"image", kPipeline, prompt, "-o", path(out), "--device", "cpu"};
  }
  Words quick(const std::string& out) const {
    return command(out) + Words{"--size", "64x48", "--steps", "2", "--guidance", "0"};
  }

  /// The bytes of the final latent.
  std::string latent_of(const Words& options) const {
    json_of(quick("a.png") + options + Words{"--latent", path("latent.npy")});
    return read_file(path("latent.npy"));
  }

  std::string noise(const std::vector<int64_t>& shape, float value) const {
    NpyWriter<float> file(path("noise.npy"), {shape.begin() + 1, shape.end()}, shape[0]);
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    file.write(std::vector(count, value));
    file.commit();
    return path("noise.npy");
  }

  TemporaryFolder folder_;
};

TEST_F(Image, WritesAPngWithItsSettings) {
  const Result result = run_quern(quick("a.png") + Words{"--seed", "7", "--lora", kLora + ":0.5"});
  EXPECT_EQ(result.code, 0);
  EXPECT_EQ(result.out, path("a.png") + "\n");
  EXPECT_THAT(result.err, HasSubstr("64x48, 2 steps, seed 7"));
  EXPECT_THAT(read_file(path("a.png")),
              AllOf(StartsWith("\x89PNG"), HasSubstr("parameters"), HasSubstr("a mill\nSteps: 2"),
                    HasSubstr("Seed: 7, Size: 64x48"),
                    HasSubstr("Model: z-image, LoRA: z-image.lora.safetensors at 0.5"),
                    Not(HasSubstr("fixtures"))));
  EXPECT_EQ(files(), 1);
}

TEST_F(Image, ChoosesTheFormatByTheName) {
  for (const auto& [name, magic] : {std::pair("a.JPG", "\xff\xd8\xff"), {"a.webp", "RIFF"}}) {
    json_of(quick(name) + Words{"--quality", "80"});
    EXPECT_THAT(read_file(path(name)), StartsWith(magic));
    const json seen = json_of({"inspect", path(name)});
    EXPECT_EQ(seen["width"], 64);
    EXPECT_EQ(seen["height"], 48);
  }
}

TEST_F(Image, NumbersSeveralPicturesAndGivesEachTheNextSeed) {
  const json result = json_of(quick("a.png") + Words{"-n", "3", "--seed", "5"});
  EXPECT_THAT(result["files"], ElementsAre(path("a-1.png"), path("a-2.png"), path("a-3.png")));
  EXPECT_THAT(result["seeds"], ElementsAre(5, 6, 7));
  EXPECT_EQ(result["evaluations"], 6);
  EXPECT_GT(result["total_seconds"], result["denoise_seconds"]);
  json_of(quick("b.png") + Words{"--seed", "6"});
  EXPECT_EQ(read_file(path("b.png")), read_file(path("a-2.png")));
}

TEST_F(Image, EachOptionChangesTheLatent) {
  json_of(quick("source.png") + Words{"--seed", "2"});
  const Words source{"--image", path("source.png")};
  const Words guided{"--guidance", "2"};
  std::set<std::string> latents;
  for (const Words& options :
       {Words{}, Words{"--seed", "2"}, Words{"--shift", "1"}, Words{"--lora", kLora},
        Words{"--lora", kLora + ":-1"}, Words{"--quantize", "q8"}, guided,
        guided + Words{"--negative-prompt", "fog"}, guided + Words{"--guidance-limit", "1"},
        guided + Words{"--guidance-until", "0.1"}, source + Words{"--strength", "0.5"},
        source + Words{"--strength", "0.5", "--tile", "64", "--size", "96x80"},
        source + Words{"--strength", "0.5", "--size", "96x80"},
        source + Words{"--mask", path("source.png")}}) {
    EXPECT_TRUE(latents.insert(latent_of(Words{"--seed", "1"} + options)).second)
        << ::testing::PrintToString(options);
  }
  EXPECT_TRUE(latents.contains(latent_of({"--seed", "1"})));
}

TEST_F(Image, TakesItsSizeFromTheNoiseOrTheSource) {
  const Words options{"--steps", "1", "--latent", path("latent.npy")};
  json result = json_of(command("a.png") + options + Words{"--noise", noise({1, 16, 4, 6}, 0.5F)});
  EXPECT_EQ(result["width"], 48);
  EXPECT_THAT(read_npy(path("latent.npy"), 1000).shape, ElementsAre(16, 4, 6));
  result = json_of(command("b.png") + options + Words{"--image", path("a.png")});
  EXPECT_EQ(result["height"], 32);
}

TEST_F(Image, TakesPartsFromElsewhere) {
  const std::string expected = latent_of({"--seed", "1"});
  EXPECT_EQ(latent_of({"--seed", "1", "--vae", kPipeline + "/vae", "--text-encoder", kPipeline,
                       "--tokenizer", kPipeline + "/tokenizer"}),
            expected);
}

TEST_F(Image, SaysHowItFitsASmallMemory) {
  const Words large{"--size", "256x256", "--device", "cpu"};
  const int64_t together = json_of(Words{"inspect", kPipeline} + large)["footprint"]["total_bytes"];
  const auto notes = [&](int64_t bytes) {
    return run_quern(quick("a.png") + large + Words{"--memory", std::to_string(bytes)}).err;
  };
  EXPECT_THAT(notes(together), Not(HasSubstr("in turn")));
  EXPECT_THAT(notes(together - 1), HasSubstr("so they are loaded in turn\n"));
  EXPECT_THAT(notes(together / 3), HasSubstr("in turn, and the VAE works in tiles of 64 pixels\n"));
  expect_refusal(quick("b.png") + Words{"--memory", "1M"}, 1, "use --quantize q8");
}

TEST_F(Image, UsesAllOfALongPromptOrRefusesIt) {
  const Words options{"--size", "16", "--steps", "1", "--json"};
  const Result result = run_quern(command("a.png", std::string(600, 'x')) + options);
  EXPECT_GT(parse_lines(result.out).at(0)["prompt_tokens"], 600);
  EXPECT_THAT(result.err, HasSubstr("all are used"));
  expect_refusal(command("b.png", std::string(1500, 'x')) + options, 1, "the model takes 1504");
}

TEST_F(Image, RefusesBadSettings) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"--size", "1000x770"}, "the nearest is 1008x768"},
      {{"--size", "4096x4096"}, "the nearest is 2048x2048"},
      {{"--size", "0x-5"}, "the nearest is 16x16"},
      {{"--size", "2000000000x16"}, "the nearest is 8192x16"},
      {{"--size", "large"}, "such as 1024x768"},
      {{"--steps", "0"}, "--steps got '0'"},
      {{"--guidance", "-1"}, "the guidance is -1"},
      {{"--negative-prompt", "fog"}, "no effect while the guidance is 0"},
      {{"--strength", "0.5"}, "needs a picture to start from"},
      {{"--tile", "70"}, "a multiple of 32"},
      {{"--quality", "50"}, "is a PNG"},
      {{"--lora", kLora + ":inf"}, "--lora got"},
      {{"-o", path("a.gif")}, ".png, .jpg or .webp"}};
  for (const auto& [options, reason] : cases) expect_refusal(quick("a.png") + options, 2, reason);
  expect_refusal({"image", kPipeline, "a mill"}, 2, "--out");
  EXPECT_EQ(files(), 0);
}

TEST_F(Image, RefusesBadFiles) {
  const auto refuses = [&](const Words& options, const std::string& reason) {
    expect_refusal(quick("a.png") + options, 1, reason);
  };
  refuses({"--noise", noise({16, 8, 8}, 0)}, "a picture of 64x48 needs [16, 6, 8]");
  refuses({"--noise", noise({16, 48}, 0)}, "expected noise as [channels,");
  refuses({"--noise", noise({16, 6, 8}, std::numeric_limits<float>::quiet_NaN())}, "holds a NaN");
  const std::string whole = read_file(noise({16, 6, 8}, 0));
  const auto changed = [&](const std::string& from, const std::string& to) {
    return folder_.write("bad.npy", std::string(whole).replace(whole.find(from), to.size(), to));
  };
  refuses({"--noise", folder_.write("bad.npy", whole.substr(0, 200))}, "is cut short");
  refuses({"--noise", changed("<f4", "<i4")}, "save it as float32");
  refuses({"--noise", changed("False", "True ")}, "Fortran order");
  refuses({"--noise", changed("(16", "(99999, 99999, 9)")}, "another size than expected");
  refuses({"--noise", changed("(16", "(-1")}, "has no shape");
  refuses({"--noise", kLora}, "is not a .npy file");
  refuses({"--image", kLora}, kLora);
  refuses({"--lora", kPipeline + ".answers"}, "z-image.answers");
  refuses({"--fp8"}, "--fp8 needs a Hopper GPU");
  refuses({"-o", path("missing/a.png")}, "cannot write");
  EXPECT_FALSE(fs::exists(path("a.png")));
}

TEST_F(Image, ReportsALatentThatIsNotFinite) {
  expect_refusal(quick("a.png") + Words{"--lora", kLora + ":3e38"}, 1, "a NaN or an infinity");
  EXPECT_EQ(files(), 0);
}

TEST_F(Image, ShowsTheTimeLeftAndLeavesNoDraftAfterCtrlC) {
  folder_.write("a.png", "earlier");
  Terminal terminal(command("a.png") + Words{"--size", "512", "--steps", "1000", "--threads", "1"});
  terminal.read_until(" left [");
  terminal.type("\x03");
  EXPECT_EQ(terminal.finish(), 128 + SIGINT);
  EXPECT_EQ(read_file(path("a.png")), "earlier");
  EXPECT_EQ(files(), 1);
}

TEST_F(Image, SendsOtherModelsToTheirCommands) {
  expect_refusal({"image", kDecoder, "a mill", "-o", path("a.png")}, 1, "use `quern run`");
  expect_refusal({"bench", kDecoder, "--fp8"}, 2, "are for picture models");
  for (const Words& words : {Words{"run", kPipeline, "hi"}, Words{"embed", kPipeline, "hi"},
                             Words{"score", kPipeline, "--ids", "1,2"}}) {
    expect_refusal(words, 1, "quern image");
  }
}

TEST(PipelineTools, BenchTimesEachPart) {
  const json result = json_of({"bench", kPipeline, "--size", "64", "--runs", "1", "--profile"});
  EXPECT_EQ(result["prompt_tokens"], 128);
  EXPECT_EQ(result["steps"], 8);
  EXPECT_GT(result["peak_bytes"], 0);
  for (const std::string part : {"prompt", "image_step", "vae"}) {
    EXPECT_GT(result[part + "_ms"], 0);
    EXPECT_LT(result[part + "_ms"], 1e3 * result["picture_seconds"].get<double>());
    EXPECT_FALSE(result[part + "_kernels"].empty());
  }
}

TEST(PipelineTools, InspectDescribesTheNetworks) {
  const json result = json_of({"inspect", kPipeline});
  EXPECT_EQ(result["output"], "pictures");
  EXPECT_EQ(result["context"], 1504);
  EXPECT_GT(result["transformer"]["parameters"], result["vae"]["parameters"]);
  EXPECT_THAT(run_quern({"inspect", kPipeline}).out, HasSubstr("size        1024x1024\n"));
}

TEST(PipelineTools, VerifyChecksEveryNetwork) {
  const json result = json_of({"verify", kPipeline});
  EXPECT_EQ(result["passed"], true);
  std::set<std::string> steps;
  for (const json& kernel : result["kernels"]) steps.insert(kernel["step"].get<std::string>());
  EXPECT_THAT(steps, ElementsAre("caption", "decode", "encode", "image", "text"));
  const Result strict = run_quern({"verify", kPipeline, "--device", "cpu", "--tolerance", "0"});
  EXPECT_EQ(strict.code, 1);
  EXPECT_THAT(strict.err, HasSubstr("departs from the reference"));
}

}  // namespace
}  // namespace quern::testing
