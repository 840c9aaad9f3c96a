#include "graph/sampling.h"

#include <algorithm>
#include <functional>
#include <limits>

namespace quern {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// An upper bound on the noise, from the exponent alone, which spares most tokens their logarithms.
float noise_bound(float uniform) {
  const int exponent = static_cast<int>(read_as<uint32_t>(&uniform) >> 23) - 127;
  return static_cast<float>(-exponent) * 0.6932F;
}

}  // namespace

int32_t HostSampler::draw(std::span<float> logits, const Draw& draw,
                          std::span<const Adjustment> adjustments) {
  for (const Adjustment& adjustment :
       adjustments.subspan(draw.first_adjustment, draw.adjustment_count)) {
    logits[adjustment.token] = adjusted(logits[adjustment.token], adjustment);
  }
  if (!std::ranges::all_of(logits, [](float logit) { return logit < kInfinity; })) return kNoToken;
  auto best = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  const float largest = logits[best];
  if (largest == -kInfinity) return kNoToken;
  if (draw.temperature == 0) return best;

  const float lowest = lowest_allowed(logits, draw, largest);
  float best_score = -kInfinity;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < lowest) continue;
    const float scaled = (logits[token] - largest) / draw.temperature;
    const float uniform = token_uniform(draw.key, token);
    if (scaled + noise_bound(uniform) < best_score) continue;
    const float score = scaled + gumbel_noise(uniform);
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
