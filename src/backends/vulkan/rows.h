// The ops that take no product with a matrix or a cache.
#pragma once

#include <optional>

#include "backends/vulkan/scheduler.h"
#include "backends/vulkan/shaders/rope.h"
#include "graph/backend.h"

namespace quern::vulkan {

/// As Backend's, for these ops.
bool accepts_row_op(Fusion fusion, const Graph& graph, const Op& fused);

void add_op(Scheduler& scheduler, const op::Supply& op);
void add_op(Scheduler& scheduler, const op::Norm& op);
void add_op(Scheduler& scheduler, const op::Affine& op);
void add_op(Scheduler& scheduler, const op::Rotate& op);
void add_op(Scheduler& scheduler, const op::Activate& op);
void add_op(Scheduler& scheduler, const op::Apply& op);
void add_op(Scheduler& scheduler, const op::Clamp& op);
void add_op(Scheduler& scheduler, const op::Scale& op);
void add_op(Scheduler& scheduler, const op::Multiply& op);
void add_op(Scheduler& scheduler, const op::Modulate& op);
void add_op(Scheduler& scheduler, const op::Add& op);
void add_op(Scheduler& scheduler, const op::Convolve& op);
void add_op(Scheduler& scheduler, const op::Enlarge& op);
void add_op(Scheduler& scheduler, const op::GroupNorm& op);
void add_op(Scheduler& scheduler, const op::Narrow& op);
void add_op(Scheduler& scheduler, const op::Pool& op);

RopeParams rope_params(const Scheduler& scheduler, const std::optional<Rope>& rope);

}  // namespace quern::vulkan
