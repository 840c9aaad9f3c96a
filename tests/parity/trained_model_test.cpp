// Trained weights have outliers and sharp attention that random ones lack.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "checkpoint/hub.h"
#include "parity/oracle.h"

namespace quern::testing {
namespace {

constexpr const char* kModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr const char* kAnswers = "tests/fixtures/smollm2.answers";
constexpr double kReferenceKl = 1e-6;
constexpr double kTunedKl = 0.002;
constexpr double kEightBitKl = 0.01;
constexpr double kFourBitKl = 0.3;

std::vector<double> softmax(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  std::vector<double> shares;
  for (const float logit : logits) shares.push_back(std::exp(logit - largest));
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

// Over the oracle's likeliest tokens, and all the others as one last outcome.
double divergence(std::span<const float> expected, std::span<const TokenId> likeliest,
                  std::span<const float> actual) {
  const std::vector<double> oracle = softmax(expected);
  std::vector<double> ours = softmax(actual);
  double sum = 0;
  for (size_t i = 0; i < likeliest.size(); ++i) {
    sum += oracle[i] * std::log(oracle[i] / std::exchange(ours[likeliest[i]], 0));
  }
  const double others = std::accumulate(ours.begin(), ours.end(), 0.0);
  return sum + oracle.back() * std::log(oracle.back() / others);
}

template <typename T>
std::span<const T> row_of(const std::vector<T>& values, size_t row, size_t rows) {
  return std::span(values).subspan(row * (values.size() / rows), values.size() / rows);
}

double mean_divergence(const Checkpoint& checkpoint, const std::string& device, int step) {
  const auto ids = read_answer<TokenId>(kAnswers, "ids");
  const auto likeliest = read_answer<TokenId>(kAnswers, "likeliest");
  const auto expected = read_answer<float>(kAnswers, "logits");
  const std::vector<float> actual = run_model(checkpoint, device, ids, step);

  const size_t rows = ids.size();
  double mean = 0;
  for (size_t row = 0; row < rows; ++row) {
    mean += divergence(row_of(expected, row, rows), row_of(likeliest, row, rows),
                       row_of(actual, row, rows)) /
            static_cast<double>(rows);
  }
  fmt::print("mean KL {:.1e} over {} tokens\n", mean, rows);
  return mean;
}

class SmolLM2 : public ::testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(device_)) GTEST_SKIP() << *reason;
    try {
      path_ = locate_model(kModel, Need::model, {});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  double divergence_with(const OpenOptions& options) const {
    return mean_divergence(open_checkpoint(path_, options), device_, std::get<1>(GetParam()));
  }

  const std::string device_ = std::get<0>(GetParam());
  std::filesystem::path path_;
};

TEST_P(SmolLM2, MatchesTransformers) {
  EXPECT_LE(divergence_with({}), device_ == "reference" ? kReferenceKl : kTunedKl);
}

TEST_P(SmolLM2, StaysCloseWhenQuantizedAtLoad) {
  const double eight_bits = divergence_with({.quantize = Type::q8_0});
  const double four_bits = divergence_with({.quantize = Type::q4_0});
  EXPECT_LE(eight_bits, kEightBitKl);
  EXPECT_LE(four_bits, kFourBitKl);
  EXPECT_GT(four_bits, eight_bits);
}

// The reference has one kernel for every step size; the others have two kinds.
INSTANTIATE_TEST_SUITE_P(, SmolLM2,
                         ::testing::Values(std::tuple{"reference", 64}, std::tuple{"cpu", 64},
                                           std::tuple{"cpu", 1}, std::tuple{"cuda", 64},
                                           std::tuple{"cuda", 1}),
                         [](const auto& test) {
                           return fmt::format("{}_steps_of_{}", std::get<0>(test.param),
                                              std::get<1>(test.param));
                         });

}  // namespace
}  // namespace quern::testing
