// The tiny Gemma 4 models against transformers, from media files to logits, on every device.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "engine/devices.h"
#include "parity/media_oracle.h"
#include "support/decoded_sound.h"

namespace quern::testing {
namespace {

std::vector<MediaCase> all_cases() {
  std::vector<MediaCase> cases{{"gemma4-e", "picture"},
                               {"gemma4-unified", "picture"},
                               {"gemma4-e", "video"},
                               {"gemma4-experts", "video"}};
  for (const std::string kind : {"gemma4-e", "gemma4-unified", "gemma4-dense", "gemma4-experts"}) {
    cases.insert(cases.end(), {{kind}, {kind + "-mlx"}, {kind + "-q4.gguf"}});
  }
  return cases;
}

RowErrors expect_close(const std::string& device, const std::string& label,
                       const std::vector<float>& actual, const std::vector<float>& expected,
                       size_t rows) {
  const RowErrors errors = compare_rows(actual, expected, rows);
  fmt::print("{}: median {:.1e}, worst page {:.1e}, worst {:.1e}\n", label, errors.median,
             errors.worst_page, errors.worst);
  if (device == "reference") {
    EXPECT_LE(errors.worst, kReferenceWorstRow) << label;
  } else {
    EXPECT_LE(errors.worst_page, kTunedMedianRow) << label;
  }
  return errors;
}

template <typename Detail>
class OnEveryDevice : public ::testing::TestWithParam<std::tuple<std::string, Detail>> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(device_)) GTEST_SKIP() << *reason;
  }

  const std::string device_ = std::get<0>(this->GetParam());
  const Detail detail_ = std::get<1>(this->GetParam());
};

using TinyMedia = OnEveryDevice<MediaCase>;

TEST_P(TinyMedia, MatchesTransformersInStepsOfAnySize) {
  const Checkpoint checkpoint = open_checkpoint(kTinyModels / detail_.model);
  const std::vector steps{kOnePass, 37, 1};
  const MediaRun run = run_media(detail_, network_with_towers(checkpoint), device_, steps);
  ASSERT_EQ(run.ids, detail_.answer<TokenId>("ids"));
  const auto expected = detail_.answer<float>("logits");
  const std::vector<float>& whole = run.logits[0];
  const size_t rows = run.ids.size();

  const RowErrors soft = expect_close(device_, "soft tokens", run.soft_tokens,
                                      detail_.answer<float>("soft_tokens"), run.soft_rows);
  const RowErrors logits = expect_close(device_, "one pass", whole, expected, rows);
  if (has_float_weights(checkpoint)) {
    EXPECT_LE(soft.median, kTunedToOracleBf16 * detail_.answer<float>("soft_bf16_error")[0]);
    EXPECT_LE(logits.median, kTunedToOracleBf16 * detail_.answer<float>("bf16_error")[0]);
  }
  for (size_t index = 1; index < steps.size(); ++index) {
    const std::string label = fmt::format("steps of {}", steps[index]);
    expect_close(device_, label, run.logits[index], expected, rows);
    expect_close(device_, label + " against one pass", run.logits[index], whole, rows);
  }
}

INSTANTIATE_TEST_SUITE_P(, TinyMedia,
                         ::testing::Combine(::testing::ValuesIn(kDevices),
                                            ::testing::ValuesIn(all_cases())),
                         [](const auto& test) {
                           const MediaCase& recorded = std::get<1>(test.param);
                           return test_name(std::get<0>(test.param) + " " + recorded.model + " " +
                                            recorded.prompt);
                         });

// Against tests/oracle/tiny_gemma4_sizes.py.
class TinyTowers : public OnEveryDevice<std::string> {
 protected:
  std::vector<float> encode(Excerpt excerpt) const {
    const auto backend = open_backend(device_, {});
    MediaEncoder(towers_, *backend).encode(excerpt);
    return excerpt.soft_tokens;
  }

  Excerpt picture(int budget) {
    towers_.vision->picture_budget = budget;
    return *read_media(MediaSource(kTinyMedia / "wide.png"), Medium::image, towers_, {})
                .excerpts[0];
  }

  const MediaCase sizes_{detail_, "sizes"};
  Checkpoint checkpoint_ = open_checkpoint(kTinyModels / detail_);
  Towers towers_ = trace_towers(checkpoint_, {.sight = true, .hearing = true});
};

TEST_P(TinyTowers, SeeAtEveryBudget) {
  constexpr int kKeptEvery = 7;
  for (const int budget : kTokenBudgets) {
    // The reference's plain loops would take minutes to attend over so many patches.
    if (device_ == "reference" && budget * towers_.vision->token_patches() > 2520) continue;
    const std::string name = fmt::format("picture-{}", budget);
    const Excerpt excerpt = picture(budget);
    ASSERT_EQ(excerpt.tokens, sizes_.answer<int32_t>(name + "-tokens")[0]);
    const Weight rows = float_weight(name, excerpt.tokens, encode(excerpt));
    const int kept = (excerpt.tokens + kKeptEvery - 1) / kKeptEvery;
    expect_close(device_, name, unpack(slice_rows(rows, 0, kept, kKeptEvery)),
                 sizes_.answer<float>(name), kept);
  }
}

TEST_P(TinyTowers, HearEveryEndingOfAClip) {
  const Samples whole = decode_sound(MediaSource(kTinyMedia / "clip.wav"));
  for (const int samples : {161, 639, 640, 641, 801, 961, 1121}) {
    const std::string name = fmt::format("clip-{}", samples);
    const Excerpt clip =
        clip_excerpt(name, {whole.begin(), whole.begin() + samples}, *towers_.audio);
    expect_close(device_, name, encode(clip), sizes_.answer<float>(name), clip.tokens);
  }
}

INSTANTIATE_TEST_SUITE_P(, TinyTowers,
                         ::testing::Combine(::testing::ValuesIn(kDevices),
                                            ::testing::Values("gemma4-e", "gemma4-unified")),
                         [](const auto& test) {
                           return test_name(std::get<0>(test.param) + " " +
                                            std::get<1>(test.param));
                         });

using PatchProjection = OnEveryDevice<MediaCase>;

// A layer norm follows the projection, so the soft tokens must not notice.
TEST_P(PatchProjection, MayPassTheRangeOfF16) {
  Checkpoint checkpoint = open_checkpoint(kTinyModels / detail_.model);
  for (const char* part : {"weight", "bias"}) {
    Weight& weight =
        checkpoint.tensors.at(fmt::format("model.vision_embedder.patch_dense.{}", part));
    std::vector<float> values = unpack(weight);
    for (float& value : values) value *= 0x1p18F;
    weight = float_weight(weight.name, weight.rows, values);
  }
  const MediaRun run = run_media(detail_, network_with_towers(checkpoint), device_);
  expect_close(device_, "soft tokens", run.soft_tokens, detail_.answer<float>("soft_tokens"),
               run.soft_rows);
}

INSTANTIATE_TEST_SUITE_P(, PatchProjection,
                         ::testing::Combine(::testing::ValuesIn(kDevices),
                                            ::testing::Values(MediaCase{"gemma4-unified"})),
                         [](const auto& test) { return std::get<0>(test.param); });

}  // namespace
}  // namespace quern::testing
