// Tiny random checkpoints against transformers, on every device.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "models/registry.h"
#include "parity/oracle.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

struct Fixture {
  std::string path;
  std::string answers;
};

const std::vector<Fixture> kGptOssContainers{{"gpt-oss", "gpt-oss"},
                                             {"gpt-oss/original", "gpt-oss"},
                                             {"gpt-oss/metal", "gpt-oss"},
                                             {"gpt-oss-gguf", "gpt-oss"},
                                             {"gpt-oss-mlx", "gpt-oss"}};

std::vector<Fixture> all_fixtures() {
  std::vector<Fixture> fixtures = kGptOssContainers;
  for (const std::string path : {"gpt-oss-f16", "gpt-oss-mlx-q8", "llama", "llama-k-quants.gguf",
                                 "qwen3", "qwen3-mlx", "qwen3-small-blocks.gguf"}) {
    fixtures.push_back({path, std::filesystem::path(path).stem()});
  }
  for (const std::string kind : {"gemma4-e", "gemma4-dense", "gemma4-experts"}) {
    fixtures.insert(
        fixtures.end(),
        {{kind, kind}, {kind + "-mlx", kind + "-mlx"}, {kind + "-q4.gguf", kind + "-q4"}});
  }
  return fixtures;
}

class TinyModel : public ::testing::TestWithParam<std::tuple<std::string, Fixture>> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(device_)) GTEST_SKIP() << *reason;
  }

  std::vector<float> run(int step, const BackendOptions& options = {}) const {
    return run_model(checkpoint_, device_, answers_.ids, step, options);
  }

  void expect_within_bounds(const std::string& label, const std::vector<float>& actual,
                            const std::vector<float>& expected,
                            double times_bf16 = kTunedToOracleBf16) const {
    SCOPED_TRACE(label);
    const RowErrors errors = compare_rows(actual, expected, answers_.ids.size());
    fmt::print("{}: median {:.1e}, worst {:.1e}\n", label, errors.median, errors.worst);
    if (device_ == "reference") {
      EXPECT_LE(errors.worst, kReferenceWorstRow);
      return;
    }
    EXPECT_LE(errors.worst_page, kTunedMedianRow);
    if (has_float_weights(checkpoint_)) {
      EXPECT_LE(errors.median, times_bf16 * answers_.bf16_error);
    }
  }

  const std::string device_ = std::get<0>(GetParam());
  const Checkpoint checkpoint_ = open_checkpoint(kTinyModels / std::get<1>(GetParam()).path);
  const TinyAnswers answers_{std::get<1>(GetParam()).answers};
};

TEST_P(TinyModel, MatchesTransformersInStepsOfAnySize) {
  const std::vector<float> whole = run(static_cast<int>(answers_.ids.size()));
  expect_within_bounds("one pass", whole, answers_.logits);
  for (const int step : {37, 5, 1}) {
    const std::vector<float> stepped = run(step);
    expect_within_bounds(fmt::format("steps of {}", step), stepped, answers_.logits);
    expect_within_bounds(fmt::format("steps of {} against one pass", step), stepped, whole);
  }
}

TEST_P(TinyModel, MatchesTransformersWithAQ8Cache) {
  if (!has_q8_cache(device_)) GTEST_SKIP() << "it has no 8-bit cache";
  // Rounding to a 127th of a group's largest number leaves 3.5 times the noise of bf16. The
  // oracle's error in bf16 includes that of its cache, so it bounds the share of the keys and
  // values.
  const double times_bf16 = std::hypot(kTunedToOracleBf16, 3.5);
  for (const int step : {37, 1}) {
    const std::vector<float> logits = run(step, {.cache = CacheFormat::q8});
    expect_within_bounds(fmt::format("steps of {}", step), logits, answers_.logits, times_bf16);
    if (step > 1) {
      EXPECT_TRUE(logits != run(step)) << "the cache is still bf16";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, TinyModel,
                         ::testing::Combine(::testing::ValuesIn(kDevices),
                                            ::testing::ValuesIn(all_fixtures())),
                         [](const auto& test) {
                           return test_name(std::get<0>(test.param) + " " +
                                            std::get<1>(test.param).path);
                         });

class GptOssContainers : public ::testing::TestWithParam<std::string> {};

TEST_P(GptOssContainers, GiveTheSameBits) {
  if (const auto reason = why_unavailable(GetParam())) GTEST_SKIP() << *reason;
  const TinyAnswers answers("gpt-oss");
  for (const int step : {64, 1}) {
    const auto run = [&](const std::string& path) {
      return run_model(open_checkpoint(kTinyModels / path), GetParam(), answers.ids, step);
    };
    // The list starts with the same container, which checks that a run repeats itself.
    const std::vector<float> published = run("gpt-oss");
    for (const Fixture& fixture : kGptOssContainers) {
      EXPECT_EQ(compare_rows(run(fixture.path), published, answers.ids.size()).worst, 0)
          << fixture.path << " in steps of " << step;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GptOssContainers, ::testing::ValuesIn(kDevices), device_name);

TEST(Gemma4Graph, RunsLayersThatShareKeysForTheWantedRowsAlone) {
  const Checkpoint checkpoint = open_checkpoint(kTinyModels / "gemma4-e");
  const Graph graph = trace_network(checkpoint).graph;
  int sharing = 0;
  for (const Op& op : graph.ops) {
    const auto* attention = std::get_if<op::Attention>(&op);
    if (attention != nullptr && !attention->key) ++sharing;
    if (sharing == 0) continue;
    for (const ValueId output : outputs_of(op)) EXPECT_EQ(graph.values[output].rows, Rows::wanted);
  }
  EXPECT_GT(sharing, 0);
  EXPECT_EQ(sharing, checkpoint.config.section("text_config").count("num_kv_shared_layers"));
  EXPECT_EQ(graph.caches.size() + sharing,
            checkpoint.config.section("text_config").count("num_hidden_layers"));
}

TEST(Gemma4Graph, LeavesOnlyThePerLayerTableInItsFile) {
  const Graph graph = trace_network(open_checkpoint(kTinyModels / "gemma4-e")).graph;
  int mapped = 0;
  for (const Op& op : graph.ops) {
    const auto* embed = std::get_if<op::Embed>(&op);
    if (embed == nullptr) continue;
    EXPECT_EQ(embed->mapped, graph.weights[embed->table].name.ends_with("per_layer.weight"));
    mapped += embed->mapped ? 1 : 0;
  }
  EXPECT_GT(mapped, 0);
}

}  // namespace
}  // namespace quern::testing
