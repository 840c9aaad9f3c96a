// Decides the sizes of steps and caches, from a backend's own account of what they would take.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/spill.h"
#include "graph/backend.h"
#include "models/registry.h"

namespace quern {

constexpr int kLongestContext = 1 << 24;
constexpr int kMostStreams = 1024;

/// What a model is loaded for.
struct Workload {
  int streams = 1;      // the most sequences in progress at once
  int scored_rows = 0;  // when not 0, steps have this many tokens, or one block, and may want all
  std::optional<int> context;      // otherwise the largest that fits, up to the model's own
  std::optional<int64_t> longest;  // no sequence will be longer, so the default context need not be
  std::optional<int64_t> memory;   // bytes; otherwise what the device has available
  /// The streams share as many pages as the memory has room for, and requests wait or are preempted
  /// when those run short. Otherwise there is a whole context for each stream.
  bool serving = false;
  /// What does not fit goes to a CPU backend with these options. Otherwise the model is refused.
  std::optional<BackendOptions> spill;
};

struct MemoryPlan {
  Program program;
  int context = 0;      // the most tokens in a sequence
  int step_tokens = 0;  // the most tokens in a step
  /// The same while any stream is answering, since each of its tokens waits for a whole step.
  int brisk_step_tokens = 0;
  /// The tokens of a picture see each other, so a step takes all of them or none.
  bool whole_blocks = false;
  Footprint footprint;  // the towers included
  std::optional<Spill> spill;
  std::string limit;  // that made it spill: "--memory allows 10.0 GB"

  /// One line on what is where, if anything has spilled.
  std::optional<std::string> placement() const;
};

inline Footprint operator+(const Footprint& left, const Footprint& right) {
  return {left.weights + right.weights, left.cache + right.cache, left.working + right.working};
}

/// Reads no weight. Fails, with the numbers, when the workload cannot fit.
MemoryPlan plan_memory(const Network& network, const Backend& backend, const Workload& workload,
                       const Footprint& towers = {});

/// The bytes of a device that a model can use. They are equal for one that keeps no cache.
struct Appetite {
  int64_t least = 0;  // to be of use
  int64_t most = 0;
};

/// Counts the network's towers too. A model that needs more than `workload.memory` asks for what it
/// would take once it has spilled, if it may.
Appetite appetite_of(const Network& network, const Backend& backend, const Workload& workload);

/// A `Workload::memory` for each of the models that will share a device: the least that it needs,
/// and an even share of the rest as far as it can use that. Without `memory`, half of that rest is
/// left to other programs. Call it before any is loaded. Fails, with the numbers, if they cannot
/// fit.
std::vector<int64_t> share_memory(std::span<const Appetite> models, const Backend& backend,
                                  std::optional<int64_t> memory);

}  // namespace quern
