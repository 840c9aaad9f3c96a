#pragma once

#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/routing.h"

namespace quern::cuda {

struct Choice {
  int expert = 0;
  float weight = 0;
};

template <int PerLane>
QUERN_DEVICE Choice choose_among(const Router& router, const float* scores) {
  const int lane = lane_index();
  uint32_t keys[PerLane];  // 0 once taken
#pragma unroll
  for (int i = 0; i < PerLane; ++i) {
    const int expert = i * kWarp + lane;
    keys[i] = expert < router.experts ? max(sortable(scores[expert]), 1U) : 0;
  }
  Choice choice;
  float score = -INFINITY;
  for (int rank = 0; rank < router.active; ++rank) {
    uint32_t key = keys[0];
    int expert = lane;
#pragma unroll
    for (int i = 1; i < PerLane; ++i) {
      if (keys[i] > key) expert = i * kWarp + lane;
      key = max(key, keys[i]);
    }
    const uint32_t best = __reduce_max_sync(kAllLanes, key);
    expert = __reduce_min_sync(kAllLanes, key == best ? expert : Router::kMostExperts);
#pragma unroll
    for (int i = 0; i < PerLane; ++i) {
      if (expert == i * kWarp + lane) keys[i] = 0;
    }
    if (lane == rank) {
      choice.expert = expert;
      score = from_sortable(best);
    }
  }
  const float share = __expf(score - __shfl_sync(kAllLanes, score, 0));
  choice.weight = __fdividef(share, warp_sum(share));
  if (router.scales != nullptr) choice.weight *= router.scales[choice.expert];
  return choice;
}

/// Called by a whole warp. Lane r gets the row's r-th best expert.
QUERN_DEVICE Choice choose_experts(const Router& router, int row) {
  const float* scores = router.scores + row * router.experts;
  if (router.experts <= kWarp) return choose_among<1>(router, scores);
  return choose_among<Router::kMostExperts / kWarp>(router, scores);
}

}  // namespace quern::cuda
