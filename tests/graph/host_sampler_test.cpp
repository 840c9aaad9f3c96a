#include "graph/host_sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>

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

// The definition: sorts every logit, and gives noise to each that the filters keep.
int32_t plain_draw(const std::vector<float>& logits, const Draw& draw) {
  if (draw.temperature == 0) return std::ranges::max_element(logits) - logits.begin();
  std::vector<float> kept = logits;
  std::ranges::sort(kept, std::greater());
  if (draw.top_k > 0 && draw.top_k < std::ssize(kept)) {
    const float last = kept[draw.top_k - 1];
    std::erase_if(kept, [&](float logit) { return logit < last; });
  }
  size_t last = kept.size() - 1;
  if (draw.top_p < 1) {
    const auto weight = [&](float logit) { return std::exp((logit - kept[0]) / draw.temperature); };
    double missing = 0;
    for (const float logit : kept) missing += weight(logit);
    missing *= draw.top_p;
    for (last = 0; weight(kept[last]) < missing; ++last) missing -= weight(kept[last]);
  }
  const float lowest = std::max(kept[last], min_p_floor(draw, kept[0]));
  std::vector<float> scores(logits.size(), -INFINITY);
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= lowest) scores[token] = noisy_score(logits[token], token, draw, -INFINITY);
  }
  return std::ranges::max_element(scores) - scores.begin();
}

TEST(Sampling, LongRowsGiveTheTokensOfThePlainDefinition) {
  const Draw settings[] = {{.temperature = 0},
                           {.temperature = 1},
                           {.temperature = 0.05F},
                           {.temperature = 1, .top_k = 3},
                           {.temperature = 3, .top_k = 64, .top_p = 0.95F},
                           {.temperature = 2, .top_k = 700},
                           {.temperature = 1, .top_p = 0.3F},
                           {.temperature = 0.7F, .top_p = 0.9F},
                           {.temperature = 1.5F, .min_p = 0.05F}};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same rows on every run
  HostSampler sampler;
  for (int row = 0; row < 60; ++row) {
    std::vector<float> logits(std::array{63, 64, 65, 1000, 4099}[row % 5]);
    std::normal_distribution<float> normal(-2, std::array{0.01F, 2.0F, 9.0F}[row % 3]);
    const bool has_ties = row % 4 == 1;
    for (float& logit : logits) logit = has_ties ? std::round(normal(random)) : normal(random);

    const bool is_masked = row % 4 == 2;
    std::vector<uint32_t> mask(mask_words(std::ssize(logits)));
    std::vector<float> allowed(logits.size(), -INFINITY);
    for (size_t token = 0; token < logits.size(); ++token) {
      if (is_masked && token != 40 && random() % 150 != 0) continue;
      mask[token / 32] |= 1U << token % 32;
      allowed[token] = logits[token];
    }
    for (Draw draw : settings) {
      draw.first_mask_word = is_masked ? 0 : -1;
      for (int position = 0; position < 3; ++position) {
        draw.key = draw_key(row, position);
        std::vector<float> copy = logits;
        ASSERT_EQ(sampler.draw(copy, draw, {}, mask), plain_draw(allowed, draw))
            << "row " << row << ", temperature " << draw.temperature;
      }
    }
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

TEST(Sampling, ABrokenLogitIsFoundAnywhereInALongRow) {
  for (size_t token = 0; token < 150; ++token) {
    std::vector<float> logits(150, 1);
    logits[token] = token % 3 == 0 ? INFINITY : NAN;
    EXPECT_EQ(HostSampler().draw(logits, {}, {}), kNoToken) << token;
  }
}

}  // namespace
}  // namespace quern
