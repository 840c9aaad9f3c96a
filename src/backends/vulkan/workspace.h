#pragma once

#include <cstdint>
#include <vector>

#include "backends/gpu/rooms.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/sampler.h"
#include "graph/program.h"

namespace quern::vulkan {

/// A program's device memory, by what it holds.
struct Heaps {
  explicit Heaps(const Device& device);

  Heap weights;
  Heap caches;
  Heap zeroed;  // at the start
  Heap working;
  Heap scratch;  // for one op at a time
};

/// Where a program keeps everything but its weights and its scratch space.
struct Workspace {
  static constexpr int kCounters = 1 << 14;

  Workspace(const Program& program, Heaps& heaps);

  uint32_t* counters;  // zero at the start, and again after each op that uses them
  uint8_t* step;
  Adjustment* adjustments;
  uint32_t* masks;
  int32_t* drawn_tokens;  // by the step before
  uint8_t* arena;
  std::vector<Port> ports;
  struct KeysAndValues {
    uint8_t* keys;
    uint8_t* values;
  };
  std::vector<KeysAndValues> caches;
  Sampler sampler;
};

}  // namespace quern::vulkan
