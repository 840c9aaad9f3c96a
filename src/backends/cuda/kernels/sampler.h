#pragma once

#include <cstdint>
#include <span>

#include "backends/cuda/kernels/launch.h"
#include "graph/sampling.h"

namespace quern::cuda {

/// What a row's blocks share. It must start as zeros, and each draw leaves it so.
struct DrawState {
  static constexpr int kBins = 2048;
  unsigned long long best;     // a sortable score above the complement of its token
  unsigned long long missing;  // the weight that the search has yet to find
  uint32_t largest;            // sortable
  uint32_t lowest;             // sortable: the floor that the filters have set so far
  uint32_t prefix;             // the leading bits of the floor being searched for
  unsigned arrivals;
  unsigned long long bins[kBins];
};

struct SamplerParams {
  float* logits = nullptr;
  int vocabulary = 0;
  const Draw* draws = nullptr;
  const Adjustment* adjustments = nullptr;
  DrawState* states = nullptr;
  int32_t* tokens = nullptr;       // for the next step
  int32_t* host_tokens = nullptr;  // pinned
};

/// Launches only the kernels that `draws`, the host's copy, need.
void sample(Launch launch, const SamplerParams& params, std::span<const Draw> draws);

}  // namespace quern::cuda
