#include "graph/sampling.h"

#include <algorithm>
#include <functional>
#include <limits>

namespace quern {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

}  // namespace

int32_t HostSampler::draw(std::span<float> logits, const Draw& draw,
                          std::span<const Adjustment> adjustments,
                          std::span<const uint32_t> masks) {
  for (const Adjustment& adjustment :
       adjustments.subspan(draw.first_adjustment, draw.adjustment_count)) {
    logits[adjustment.token] = adjusted(logits[adjustment.token], adjustment);
  }
  if (!std::ranges::all_of(logits, [](float logit) { return logit < kInfinity; })) return kNoToken;
  const bool is_given = draw.given != kNoToken;
  if (draw.first_mask_word >= 0 && !is_given) {
    const std::span mask = masks.subspan(draw.first_mask_word);
    for (size_t token = 0; token < logits.size(); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) == 0) logits[token] = -kInfinity;
    }
  }
  auto best = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  const float largest = logits[best];
  if (largest == -kInfinity) return kNoToken;
  if (is_given) return draw.given;
  if (draw.temperature == 0) return best;

  const float lowest = lowest_allowed(logits, draw, largest);
  float best_score = -kInfinity;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < lowest) continue;
    const float score = noisy_score(logits[token], token, draw, best_score);
    if (score > best_score) {
      best_score = score;
      best = token;
    }
  }
  return best;
}

float HostSampler::lowest_allowed(std::span<const float> logits, const Draw& draw, float largest) {
  float lowest = min_p_floor(draw, largest);
  const bool top_k = draw.top_k > 0 && draw.top_k < std::ssize(logits);
  if (!top_k && draw.top_p >= 1) return lowest;

  candidates_.assign(logits.begin(), logits.end());
  auto first = candidates_.begin();
  auto last = candidates_.end();
  if (top_k) {
    const auto kth = first + draw.top_k - 1;
    std::nth_element(first, kth, last, std::greater());
    lowest = std::max(lowest, *kth);
    last = std::partition(kth + 1, last, [&](float logit) { return logit == *kth; });
  }
  if (draw.top_p >= 1) return lowest;

  const auto mass = [&](auto from, auto to) {
    double sum = 0;
    for (; from != to; ++from) sum += std::exp((*from - largest) / draw.temperature);
    return sum;
  };
  // Halve the range that holds the token at which the mass, summed from the top, reaches top_p.
  double missing = draw.top_p * mass(first, last);
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, std::greater());
    const double upper = mass(first, middle);
    if (upper >= missing) {
      last = middle;
    } else {
      missing -= upper;
      first = middle;
    }
  }
  return std::max(lowest, *first);
}

}  // namespace quern
