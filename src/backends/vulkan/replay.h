// A plan's dispatches as command buffers.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/vulkan/commands.h"
#include "backends/vulkan/scheduler.h"
#include "backends/vulkan/timestamps.h"

namespace quern::vulkan {

/// A run of ops that is submitted as one, after the host has done what the first of them needs.
struct Leg {
  int first_op = 0;
  bool hands_off = false;
  bool needs_mapped_rows = false;
  std::optional<int> visit;
  std::unique_ptr<Commands> commands;
};

using Replay = std::vector<Leg>;

/// Records the ops from `first_op` up to `end_op`. With `stamps`, the end of task i marks i + 1.
struct Recording {
  const Program& program;
  const Plan& plan;
  const Schedule& schedule;
  int first_op = 0;
  int end_op = 0;
  const Timestamps* stamps = nullptr;
};
Replay record(Context& context, const Recording& what, int threads);

}  // namespace quern::vulkan
