#pragma once

#include <vector>

#include "backends/cuda/kernels/sampler.h"
#include "backends/cuda/resources.h"
#include "backends/gpu/rooms.h"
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

  Adjustment* adjustments;
  uint32_t* masks;
  LogitSurvey* surveys;
  int32_t* drawn_tokens;
  uint8_t* arena;
  std::vector<Port> ports;
  std::vector<std::pair<uint8_t*, uint8_t*>> caches;  // keys and values
  bool q8_caches;
  int64_t cache_bytes = 0;
  uint8_t* scratch;  // for one op at a time; it runs to the end of the allocation
};

}  // namespace quern::cuda
