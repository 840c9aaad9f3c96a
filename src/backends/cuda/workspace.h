#pragma once

#include <vector>

#include "backends/cuda/kernels/sampler.h"
#include "backends/cuda/resources.h"
#include "graph/program.h"

namespace quern::cuda {

/// Where a program keeps everything but its weights. Over an empty Carver, it only measures.
struct Workspace {
  Workspace(const Program& program, const Device& device, Carver& memory);

  // Zero at the start, and again after each kernel that uses them.
  unsigned* arrivals;
  int* expert_counters;
  DrawState* draw_states;
  int64_t zeroed_bytes;  // from `arrivals` on

  uint8_t* step;
  uint8_t* supplied;  // each row at its token's place
  Adjustment* adjustments;
  int32_t* drawn_tokens;
  uint8_t* arena;
  std::vector<std::pair<uint8_t*, uint8_t*>> caches;  // keys and values
  int64_t cache_bytes = 0;
  uint8_t* scratch;  // for one op at a time; it runs to the end of the allocation
};

/// The most rows that any plan can draw from.
int most_draws(const Program& program);

}  // namespace quern::cuda
