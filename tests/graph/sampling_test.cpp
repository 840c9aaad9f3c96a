#include "graph/sampling.h"

#include <gmock/gmock.h>

#include <cmath>

namespace quern {
namespace {

// Probabilities 0.1, 0.4, 0.05, 0.3, 0.15.
std::vector<float> five_logits() {
  return {std::log(0.1F) + 3, std::log(0.4F) + 3, std::log(0.05F) + 3, std::log(0.3F) + 3,
          std::log(0.15F) + 3};
}

void expect_frequencies(Draw draw, std::vector<double> weights,
                        std::vector<float> logits = five_logits()) {
  constexpr int kDraws = 20000;
  HostSampler sampler;
  std::vector<int> counts(logits.size());
  for (int position = 0; position < kDraws; ++position) {
    draw.key = draw_key(7, position);
    ++counts.at(sampler.draw(logits, draw, {}));
  }
  double total = 0;
  for (const double weight : weights) total += weight;
  for (size_t token = 0; token < counts.size(); ++token) {
    const double p = weights[token] / total;
    EXPECT_NEAR(counts[token], p * kDraws, 4 * std::sqrt(kDraws * p * (1 - p)))
        << "token " << token;
  }
}

TEST(Sampling, FollowsTheSoftmaxAtItsTemperature) {
  expect_frequencies({.temperature = 1}, {0.1, 0.4, 0.05, 0.3, 0.15});
  expect_frequencies({.temperature = 0.5}, {0.01, 0.16, 0.0025, 0.09, 0.0225});
  expect_frequencies({.temperature = 0}, {0, 1, 0, 0, 0});
}

TEST(Sampling, FiltersKeepTheRightTokens) {
  expect_frequencies({.temperature = 1, .top_k = 3}, {0, 0.4, 0, 0.3, 0.15});
  expect_frequencies({.temperature = 1, .top_p = 0.69F}, {0, 0.4, 0, 0.3, 0});
  expect_frequencies({.temperature = 1, .top_p = 0.71F}, {0, 0.4, 0, 0.3, 0.15});
  expect_frequencies({.temperature = 1, .min_p = 0.2F}, {0.1, 0.4, 0, 0.3, 0.15});
}

TEST(Sampling, TopPCountsOnlyWhatTopKKept) {
  expect_frequencies({.temperature = 1, .top_k = 3, .top_p = 0.8F}, {0, 0.4, 0, 0.3, 0});
}

TEST(Sampling, FiltersKeepTies) {
  expect_frequencies({.temperature = 1, .top_k = 2}, {1, 0, 1, 1}, {2, 1, 2, 2});
}

TEST(Sampling, AdjustmentsMoveLogitsTowardLessLikely) {
  std::vector<float> logits = {4, -1, 3};
  const std::vector<Adjustment> adjustments = {{2, 100, 0}, {0, 2, -0.5F}, {1, 2, 0}};
  EXPECT_EQ(HostSampler().draw(logits, {.first_adjustment = 1, .adjustment_count = 2}, adjustments),
            2);
  EXPECT_THAT(logits, ::testing::ElementsAre(1.5F, -2.0F, 3.0F));
}

TEST(Sampling, BrokenLogitsGiveNoToken) {
  for (std::vector<float> logits :
       {std::vector{1.0F, NAN}, {INFINITY, 1.0F}, {-INFINITY, -INFINITY}}) {
    EXPECT_EQ(HostSampler().draw(logits, {.temperature = 1}, {}), kNoToken);
  }
}

}  // namespace
}  // namespace quern
