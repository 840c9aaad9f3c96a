// Finding, choosing and losing Vulkan devices, through the program. The kernels are in
// tests/conformance.
#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "base/system.h"
#include "cli/checks.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kLlama = "tests/fixtures/models/llama";
const Words kScore = {"score", kLlama, "--ids", "1,2,3,4,5"};
const Words kOnVulkan = {"--device", "vulkan"};

class Vulkan : public ::testing::Test {
 protected:
  void SetUp() override {
    if (environment("VK_DRIVER_FILES").value_or("").find("lavapipe") == std::string::npos)
      GTEST_SKIP() << "needs lavapipe as the only driver, which ./dev test provides";
  }

  /// See faulty_layer.cpp. The validation layers hold quern to the limits that "narrow" sets.
  static Words with(const std::string& faults) {
    const std::string others = environment("VK_INSTANCE_LAYERS").value_or("");
    const std::string ours = "VK_LAYER_QUERN_faulty";
    return {
        "CUDA_VISIBLE_DEVICES=", "QUERN_TEST_FAULTS=" + faults,
        "VK_INSTANCE_LAYERS=" + (faults == "narrow" ? others + ":" + ours : ours + ":" + others),
        "VK_ADD_LAYER_PATH=" QUERN_LAYER_FOLDER ":" +
            environment("VK_ADD_LAYER_PATH").value_or("")};
  }

  static json device_named(const std::string& name, const Words& settings) {
    for (const json& device : json_lines({"devices"}, {.environment = settings})) {
      if (device["device"] == name) return device;
    }
    ADD_FAILURE() << name << " is not listed";
    return {};
  }

  static json automatic_device(const Words& settings) {
    return json_of({"inspect", kLlama}, {.environment = settings})["device"];
  }
};

TEST_F(Vulkan, SoftwareIsUsedOnlyWhenAskedFor) {
  const json software = device_named("vulkan:0", with(""));
  EXPECT_EQ(software["usable"], true);
  EXPECT_EQ(software["chosen"], false);
  EXPECT_THAT(software["reason"].get<std::string>(), HasSubstr("software"));
  EXPECT_EQ(device_named("cpu", with(""))["chosen"], true);
  EXPECT_THAT(run_quern({"devices"}).out,
              AllOf(HasSubstr("vulkan:0  llvmpipe"), HasSubstr("passed over: it is software")));

  EXPECT_EQ(automatic_device(with("")), "cpu");
  for (const char* name : {"vulkan", "vulkan:0"})
    EXPECT_EQ(json_of({"inspect", kLlama, "--device", name})["device"], "vulkan");
  expect_refusal(kScore + Words{"--device", "vulkan:1"}, 1, "`quern devices` lists");
  expect_refusal({"inspect", kLlama, "--device", "vulkan:x"}, 2, "vulkan:N");
}

TEST_F(Vulkan, AGpuComesBeforeTheCpu) {
  EXPECT_EQ(device_named("vulkan:0", with("gpu"))["chosen"], true);
  EXPECT_EQ(device_named("cpu", with("gpu"))["reason"], "vulkan:0 comes first");
  EXPECT_EQ(automatic_device(with("gpu")), "vulkan");
}

TEST_F(Vulkan, AnUnusableGpuIsPassedOverInOneLine) {
  const std::string reason = "its driver has Vulkan 1.1, and quern needs 1.2";
  const Result result = run_quern(kScore, {.environment = with("gpu old")});
  EXPECT_EQ(result.code, 0);
  EXPECT_THAT(result.err, AllOf(StartsWith("quern: using cpu, and not "), HasSubstr(reason)));
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
  EXPECT_EQ(device_named("vulkan:0", with("gpu old"))["usable"], false);
  expect_refusal(kScore + kOnVulkan, 1, reason, {.environment = with("gpu old")});
}

TEST_F(Vulkan, NoDriver) {
  const TemporaryFolder empty;
  const Words settings = with("") + Words{"VK_DRIVER_FILES=" + empty.path().string()};
  expect_refusal(kScore + kOnVulkan, 1, "found no Vulkan driver", {.environment = settings});
  EXPECT_EQ(automatic_device(settings), "cpu");
  EXPECT_THAT(device_named("vulkan", settings)["reason"].get<std::string>(),
              HasSubstr("found no Vulkan driver"));
}

TEST_F(Vulkan, NoLoader) {
  const TemporaryFolder folder;
  folder.write("libvulkan.so.1", std::string(4096, 'x'));
  expect_refusal(kScore + kOnVulkan, 1, "found no Vulkan loader",
                 {.environment = {"LD_LIBRARY_PATH=" + folder.path().string()}});
}

TEST_F(Vulkan, NoMemory) {
  expect_refusal(kScore + kOnVulkan, 1, "the GPU has no memory left to allocate",
                 {.environment = with("full")});
}

TEST_F(Vulkan, ALostDevice) {
  expect_refusal(Words{"bench", kLlama, "--prompt", "0", "--gen", "20"} + kOnVulkan, 1,
                 "the GPU was lost", {.environment = with("lost")});
}

TEST_F(Vulkan, RefusesOptionsByName) {
  expect_refusal(kScore + kOnVulkan + Words{"--cache", "q8"}, 1, "--cache q8");
}

TEST_F(Vulkan, NarrowLimitsChangeNoResult) {
  const Words score = kScore + kOnVulkan + Words{"--context", "64"};
  EXPECT_EQ(json_of(score, {.environment = with("narrow")})["perplexity"],
            json_of(score)["perplexity"]);
  std::string ids = "1";
  for (int i = 0; i < 5000; ++i) ids += ",1";
  const Result large =
      run_quern(Words{"score", kLlama, "--ids", ids, "--context", "8192"} + kOnVulkan,
                {.environment = with("narrow")});
  EXPECT_THAT(large.err, HasSubstr("in one piece, and the Vulkan driver allows 262.1 kB"));
}

// The sums of 1,024 threads for eight rows would take all of 32 KB. Without the validation layers,
// which know lavapipe's own limit.
TEST_F(Vulkan, WideWorkgroupsLeaveSharedMemoryForTheInput) {
  const Words score = {"score", "tests/fixtures/models/gemma4-dense", "--ids", "1,2,3,4,5,6,7,8"};
  const Words wide = with("wide") + Words{"VK_INSTANCE_LAYERS=VK_LAYER_QUERN_faulty"};
  const double expected = json_of(score + Words{"--device", "reference"})["perplexity"];
  const double actual = json_of(score + kOnVulkan, {.environment = wide})["perplexity"];
  EXPECT_NEAR(actual / expected, 1, 0.02);
}

// Software's cooperative matrices are used only when it passes for a GPU. They are 8 by 8, in f16.
TEST_F(Vulkan, CooperativeMatricesAgreeWithTheReference) {
  const Words score = {"score", kLlama, "--ids", "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19"};
  const double expected = json_of(score + Words{"--device", "reference"})["perplexity"];
  const double cooperative = json_of(score + kOnVulkan, {.environment = with("gpu")})["perplexity"];
  EXPECT_NEAR(cooperative / expected, 1, 0.02);
  EXPECT_NE(cooperative, json_of(score + kOnVulkan)["perplexity"]);
}

TEST_F(Vulkan, PipelinesAreKeptOnDiskAndDamageIsHarmless) {
  const TemporaryFolder cache;
  const auto score_with = [](const fs::path& folder) {
    // Mesa's own cache stays where it was, which spares compiling.
    const std::string mesa =
        environment("XDG_CACHE_HOME").value_or(*environment("HOME") + "/.cache");
    return json_of(kScore + kOnVulkan,
                   {.environment = {"XDG_CACHE_HOME=" + folder.string(),
                                    "MESA_SHADER_CACHE_DIR=" + mesa}})["perplexity"];
  };
  const json expected = score_with(cache.path());
  const fs::path file = fs::directory_iterator(cache.path() / "quern/vulkan")->path();
  const std::string whole = read_file(file);
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1) + "?"}) {
    cache.write(file, damaged);
    EXPECT_EQ(score_with(cache.path()), expected);
    EXPECT_EQ(read_file(file), whole);
  }
  EXPECT_EQ(score_with(file), expected);  // no folder can be made there
}

TEST_F(Vulkan, AValidationMessageStopsTheProgram) {
  if (!environment("VK_LAYER_SETTINGS_PATH")) GTEST_SKIP() << "the validation layers are off";
  const Result result = run_quern(kScore + kOnVulkan, {.environment = with("invalid")});
  EXPECT_EQ(result.code, 128 + SIGTRAP);
  EXPECT_THAT(result.out, HasSubstr("pQueuePriorities"));
}

}  // namespace
}  // namespace quern::testing
