#pragma once

#include <vector>

#include "backends/vulkan/scheduler.h"
#include "backends/vulkan/weights.h"
#include "backends/vulkan/workspace.h"
#include "graph/backend.h"

namespace quern::vulkan {

/// A program's place in `heaps`, and its dispatches. Before they are allocated, it measures them.
struct Layout {
  Layout(const Program& program, const Device& device, Heaps& heaps);

  Workspace workspace;
  WeightStore weights;
  std::vector<Schedule> schedules;  // for each plan
};

Footprint measure_program(const Program& program, const Device& device);
/// Heaps that the program's Layout will fill.
Heaps allocate_program(Context& context, const Program& program, const Device& device);

}  // namespace quern::vulkan
