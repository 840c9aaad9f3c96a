#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/sampling.h"

namespace quern {

/// Draws on the host. It finds the peak of each block of logits first, so that the filters and the
/// noise can pass over most of a large vocabulary.
class HostSampler {
 public:
  /// Changes `logits` in place. `adjustments` and `masks` are the batch's whole lists.
  int32_t draw(std::span<float> logits, const Draw& draw, std::span<const Adjustment> adjustments,
               std::span<const uint32_t> masks = {});

 private:
  /// False if a logit is NaN or positive infinity.
  bool find_peaks(std::span<const float> logits);
  float lowest_allowed(std::span<const float> logits, const Draw& draw, float largest);
  /// The `count` largest finite logits and those that tie with the last of them, in any order.
  std::span<const float> highest(std::span<const float> logits, int count);
  /// The logit at which the mass, summed from the top, reaches top_p.
  float nucleus_floor(std::span<const float> logits, const Draw& draw, float largest);
  int32_t best_with_noise(std::span<const float> logits, const Draw& draw, float lowest) const;

  std::vector<float> peaks_;
  std::vector<float> highest_;
  std::vector<float> borderline_;
};

}  // namespace quern
