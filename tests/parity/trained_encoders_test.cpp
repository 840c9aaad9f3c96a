// Trained encoders against sentence-transformers. Each model is taken from the folder of its own
// name in QUERN_MODELS, such as all-MiniLM-L6-v2, or else from the hub's cache, or is downloaded.
// EmbeddingGemma 2 is 1.5 GB and takes minutes, so it runs only if QUERN_SLOW_TESTS is set.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "base/system.h"
#include "checkpoint/hub.h"
#include "engine/devices.h"
#include "parity/encoder_oracle.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

constexpr double kReferenceCosine = 0.999999;
constexpr double kTunedCosine = 0.9999;
constexpr const char* kGemma2 = "google/embeddinggemma-2";

double cosine(std::span<const float> left, std::span<const float> right) {
  const auto dot = [](std::span<const float> one, std::span<const float> other) {
    return std::inner_product(one.begin(), one.end(), other.begin(), 0.0, std::plus(),
                              std::multiplies<double>());
  };
  return dot(left, right) / std::sqrt(dot(left, left) * dot(right, right));
}

class TrainedEncoder : public ::testing::TestWithParam<std::string> {
 protected:
  /// Skips the test unless it can open the model.
  void open(const std::string& name) {
    if (const auto reason = why_unavailable(GetParam())) GTEST_SKIP() << *reason;
    if (name == kGemma2 && !environment("QUERN_SLOW_TESTS")) {
      GTEST_SKIP() << "set QUERN_SLOW_TESTS=1 to run " << name;
    }
    std::filesystem::path path;
    if (const auto folder = environment("QUERN_MODELS")) {
      path = *folder / std::filesystem::path(name).filename();
    }
    try {
      if (!std::filesystem::exists(path)) path = locate_model(name, Need::model, {});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    EncoderNetwork network = trace_with_towers(path);
    if (network.towers.vision) network.towers.vision->picture_budget = kTokenBudgets.front();
    embedder_.emplace(std::move(network), path, open_backend(GetParam(), {}));
  }

  // Lengths count too, since a cosine would pass a vector that was never normalised.
  static void expect_close(std::span<const float> actual, std::span<const float> expected,
                           size_t width) {
    ASSERT_EQ(actual.size(), expected.size());
    const double bound = GetParam() == "reference" ? kReferenceCosine : kTunedCosine;
    double worst = 1;
    for (size_t at = 0; at < expected.size(); at += width) {
      const double found = cosine(actual.subspan(at, width), expected.subspan(at, width));
      EXPECT_GE(found, bound) << "row " << at / width;
      worst = std::min(worst, found);
    }
    fmt::print("lowest cosine 1 - {:.1e}\n", 1 - worst);
    EXPECT_LE(compare_rows({actual.begin(), actual.end()}, {expected.begin(), expected.end()},
                           expected.size() / width)
                  .worst,
              std::sqrt(2 * (1 - bound)));
  }

  void expect_texts(const std::string& name) {
    const EncoderAnswers answers(name);
    const std::vector<Sequence> inputs = answers.inputs(*embedder_);
    ASSERT_EQ(joined_tokens(inputs), answers.ids());
    const std::vector<float> expected = answers.floats("vectors");
    expect_close(embed_together(*embedder_, inputs), expected, embedder_->dimensions());
    // The reference has one kernel for every size of step.
    if (GetParam() == "reference" || inputs.size() == 1) return;
    expect_close(embed_alone(*embedder_, inputs), expected, embedder_->dimensions());
  }

  void expect_media(const std::string& file, Medium medium, const std::string& answer) {
    const std::vector<InputPart> parts{read_part(*embedder_, file, medium)};
    const Sequence input = embedder_->compose(parts, {}, Overflow::refuse);
    expect_close(embed_together(*embedder_, {&input, 1}),
                 EncoderAnswers("trained-gemma2-media").floats(answer), embedder_->dimensions());
  }

  std::optional<Embedder> embedder_;
};

TEST_P(TrainedEncoder, MiniLmEmbeds) {
  open("sentence-transformers/all-MiniLM-L6-v2");
  if (embedder_) expect_texts("trained-minilm");
}

TEST_P(TrainedEncoder, MiniLmReranks) {
  open("cross-encoder/ms-marco-MiniLM-L6-v2");
  if (!embedder_) return;
  const EncoderAnswers answers("trained-ms-marco");
  const std::vector<float> expected = answers.floats("scores");
  expect_close(answers.rerank(*embedder_), expected, expected.size());
}

TEST_P(TrainedEncoder, Gemma2EmbedsShortTexts) {
  open(kGemma2);
  if (embedder_) expect_texts("trained-gemma2-short");
}

TEST_P(TrainedEncoder, Gemma2EmbedsPastTwiceItsWindow) {
  open(kGemma2);
  if (embedder_) expect_texts("trained-gemma2-long");
}

TEST_P(TrainedEncoder, Gemma2EmbedsAClip) {
  open(kGemma2);
  if (embedder_) expect_media("clip.wav", Medium::audio, "clip");
}

TEST_P(TrainedEncoder, Gemma2EmbedsAPicture) {
  open(kGemma2);
  if (embedder_) expect_media("wide.png", Medium::image, "picture");
}

INSTANTIATE_TEST_SUITE_P(, TrainedEncoder, ::testing::ValuesIn(kDevices), device_name);

}  // namespace
}  // namespace quern::testing
