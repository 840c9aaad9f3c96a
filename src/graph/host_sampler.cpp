#include "graph/host_sampler.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>

namespace quern {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLowestFinite = std::numeric_limits<float>::lowest();
constexpr size_t kBlock = 64;

std::span<const float> block_of(std::span<const float> logits, size_t block) {
  const std::span rest = logits.subspan(block * kBlock);
  return rest.first(std::min(rest.size(), kBlock));
}

// Positive infinity if one is NaN. The compiler would not vectorize these comparisons by itself.
float peak_of(std::span<const float, kBlock> logits) {
  using Lanes = float __attribute__((vector_size(16)));
  constexpr Lanes kInfinities{kInfinity, kInfinity, kInfinity, kInfinity};
  Lanes peaks = -kInfinities;
  for (size_t first = 0; first < kBlock; first += 4) {
    auto lanes = read_as<Lanes>(&logits[first]);
    lanes = lanes < kInfinities ? lanes : kInfinities;
    peaks = lanes > peaks ? lanes : peaks;
  }
  return std::max({peaks[0], peaks[1], peaks[2], peaks[3]});
}

// Reorders `values`, and gives the lowest finite float if there are too few.
float kth_largest(std::span<float> values, int k) {
  if (std::ssize(values) < k) return kLowestFinite;
  std::ranges::nth_element(values, values.begin() + k - 1, std::greater());
  return std::max(values[k - 1], kLowestFinite);
}

// Noise is at most -log(uniform), so only bits below these can give `noise` or more. The margin
// covers the roundings of a score.
uint64_t bits_short_of(float noise) {
  return static_cast<uint64_t>(std::min(0x1p32F, 0x1p32F * std::exp(0.01F - noise) + 0.5F));
}

}  // namespace

int32_t HostSampler::draw(std::span<float> logits, const Draw& draw,
                          std::span<const Adjustment> adjustments,
                          std::span<const uint32_t> masks) {
  for (const Adjustment& adjustment :
       adjustments.subspan(draw.first_adjustment, draw.adjustment_count)) {
    logits[adjustment.token] = adjusted(logits[adjustment.token], adjustment);
  }
  if (!find_peaks(logits)) return kNoToken;
  const bool is_given = draw.given != kNoToken;
  if (draw.first_mask_word >= 0 && !is_given) {
    const std::span mask = masks.subspan(draw.first_mask_word);
    for (size_t token = 0; token < logits.size(); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) == 0) logits[token] = -kInfinity;
    }
    find_peaks(logits);
  }
  const size_t top_block = std::ranges::max_element(peaks_) - peaks_.begin();
  const float largest = peaks_[top_block];
  if (largest == -kInfinity) return kNoToken;
  if (is_given) return draw.given;
  if (draw.temperature > 0) {
    const int32_t token = best_with_noise(logits, draw, lowest_allowed(logits, draw, largest));
    if (token != kNoToken) return token;
  }
  const auto top = std::ranges::find(logits.subspan(top_block * kBlock), largest);
  return static_cast<int32_t>(std::to_address(top) - logits.data());
}

bool HostSampler::find_peaks(std::span<const float> logits) {
  peaks_.clear();
  for (; logits.size() >= kBlock; logits = logits.subspan(kBlock)) {
    peaks_.push_back(peak_of(logits.first<kBlock>()));
  }
  if (!logits.empty()) {
    std::array<float, kBlock> padded{};
    std::fill(std::ranges::copy(logits, padded.begin()).out, padded.end(), -kInfinity);
    peaks_.push_back(peak_of(padded));
  }
  return std::ranges::find(peaks_, kInfinity) == peaks_.end();
}

float HostSampler::lowest_allowed(std::span<const float> logits, const Draw& draw, float largest) {
  float lowest = std::max(kLowestFinite, min_p_floor(draw, largest));
  if (draw.top_k > 0 && draw.top_k < std::ssize(logits)) {
    logits = highest(logits, draw.top_k);
    lowest = std::max(lowest, std::ranges::min(logits));
  }
  return draw.top_p < 1 ? std::max(lowest, nucleus_floor(logits, draw, largest)) : lowest;
}

std::span<const float> HostSampler::highest(std::span<const float> logits, int count) {
  // So many blocks reach this, and therefore at least as many logits.
  highest_ = peaks_;
  const float reached = kth_largest(highest_, count);
  highest_.clear();
  for (size_t block = 0; block < peaks_.size(); ++block) {
    if (peaks_[block] < reached) continue;
    for (const float logit : block_of(logits, block)) {
      if (logit >= reached) highest_.push_back(logit);
    }
  }
  const float last = kth_largest(highest_, count);
  std::erase_if(highest_, [&](float logit) { return logit < last; });
  return highest_;
}

// The mass is summed in bins of depth below the largest logit, and only one bin is sorted.
float HostSampler::nucleus_floor(std::span<const float> logits, const Draw& draw, float largest) {
  constexpr int kDeepest = 32;  // a million tokens down there weigh less than top_p can tell
  constexpr int kBinsInUnit = 32;
  constexpr int kBins = kDeepest * kBinsInUnit;
  const auto depth_of = [&](float logit) { return (largest - logit) / draw.temperature; };
  const auto bin_of = [](float depth) {
    return depth < kDeepest ? static_cast<int>(depth * kBinsInUnit) : kBins;
  };

  std::array<double, kBins> masses{};
  for (const float logit : logits) {
    const float depth = depth_of(logit);
    if (const int bin = bin_of(depth); bin < kBins) masses[bin] += std::exp(-depth);
  }
  double missing = draw.top_p * std::accumulate(masses.begin(), masses.end(), 0.0);
  int border = 0;
  for (; masses[border] < missing; ++border) missing -= masses[border];

  borderline_.clear();
  for (const float logit : logits) {
    if (bin_of(depth_of(logit)) == border) borderline_.push_back(logit);
  }
  std::ranges::sort(borderline_, std::greater());
  for (const float logit : borderline_) {
    missing -= std::exp(-depth_of(logit));
    if (missing <= 0) return logit;
  }
  return borderline_.back();
}

int32_t HostSampler::best_with_noise(std::span<const float> logits, const Draw& draw,
                                     float lowest) const {
  int32_t best = kNoToken;
  float best_score = -kInfinity;
  for (size_t block = 0; block < peaks_.size(); ++block) {
    if (peaks_[block] < lowest) continue;
    const uint64_t hopeless = bits_short_of((best_score - peaks_[block]) / draw.temperature);
    if (hopeless == 0) continue;
    const auto first = static_cast<int32_t>(block * kBlock);
    const auto end = first + static_cast<int32_t>(block_of(logits, block).size());
    for (int32_t token = first; token < end; ++token) {
      if (token_bits(draw.key, token) >= hopeless || logits[token] < lowest) continue;
      const float score = noisy_score(logits[token], token, draw, best_score);
      if (score > best_score) {
        best_score = score;
        best = token;
      }
    }
  }
  return best;
}

}  // namespace quern
