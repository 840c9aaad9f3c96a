// Decides the sizes of steps and caches, from a backend's own account of what they would take.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/backend.h"
#include "models/registry.h"

namespace quern {

/// What a model is loaded for.
struct Workload {
  int streams = 1;      // sequences in progress at once, each with a whole context
  int scored_rows = 0;  // when not 0, steps have this many tokens, or one block, and may want all
  std::optional<int> context;      // otherwise the largest that fits, up to the model's own
  std::optional<int64_t> longest;  // no sequence will be longer, so the default context need not be
  std::optional<int64_t> memory;   // bytes; otherwise what the device has available
  bool deterministic = false;      // one sequence at a time, each from an empty cache
};

struct MemoryPlan {
  Program program;
  int context = 0;      // the most tokens in a sequence
  int step_tokens = 0;  // the most tokens in a step
  /// The tokens of a picture see each other, so a step takes all of them or none.
  bool whole_blocks = false;
  Footprint footprint;  // the towers included
};

inline Footprint operator+(const Footprint& left, const Footprint& right) {
  return {left.weights + right.weights, left.cache + right.cache, left.working + right.working};
}

/// Reads no weight. Fails, with the numbers, when the workload cannot fit.
MemoryPlan plan_memory(const Network& network, const Backend& backend, const Workload& workload,
                       const Footprint& towers = {});

}  // namespace quern
