#include "models/rotary.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "models/registry.h"
#include "support/errors.h"

namespace quern {
namespace {

using ::testing::HasSubstr;

Checkpoint with_config(const char* json) {
  return {.path = "model", .config = Config(nlohmann::json::parse(json), "config.json")};
}

TEST(Rotary, GptOssKeepsTheFractionsOfItsYarnRampEvenIfTheConfigIsSilent) {
  const Rotary rotary = read_rotary(with_config(R"({"model_type": "gpt_oss", "rope_theta": 150000,
      "rope_scaling": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096}})"),
                                    64, 1);
  const std::pair<int, double> expected[] = {{8, 5.0813275e-2},  {9, 3.1705696e-2},
                                             {12, 6.7949595e-3}, {17, 1.2931870e-4},
                                             {18, 3.8308812e-5}, {31, 3.0235114e-7}};
  for (const auto& [pair, frequency] : expected)
    EXPECT_NEAR(rotary.frequencies[pair] / frequency, 1, 2e-7) << pair;
  EXPECT_FLOAT_EQ(rotary.magnitude, 1.3465735903F);
}

TEST(Rotary, ReadsTheKeysOfNewerConfigs) {
  const Rotary rotary = read_rotary(
      with_config(R"({"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 16}})"),
      8, 10000);
  EXPECT_THAT(rotary.frequencies, ::testing::ElementsAre(0.5F, 0.25F, 0.125F, 0.0625F));
}

TEST(Rotary, RefusesOtherSchemesByName) {
  const Checkpoint checkpoint = with_config(R"({"rope_scaling": {"type": "longrope"}})");
  EXPECT_THAT(testing::error_of([&] { read_rotary(checkpoint, 64, 10000); }),
              HasSubstr(R"("longrope" is not supported)"));
}

TEST(Registry, RefusesOtherFamiliesByName) {
  EXPECT_THAT(testing::error_of([] { trace_network(with_config(R"({"model_type": "mamba\n"})")); }),
              ::testing::AllOf(HasSubstr(R"(config.json describes a "mamba\n" model; quern runs)"),
                               HasSubstr("gpt_oss, llama, qwen3")));
}

}  // namespace
}  // namespace quern
