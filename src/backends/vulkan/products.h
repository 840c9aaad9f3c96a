// The ops that read a matrix.
#pragma once

#include <optional>
#include <string>

#include "backends/vulkan/scheduler.h"
#include "graph/backend.h"

namespace quern::vulkan {

/// As Backend's, for Embed, Linear, Experts and Filter. They refuse no other op.
std::optional<std::string> refuses_product(const Device& device, const Graph& graph, const Op& op);
bool accepts_product(const Device& device, Fusion fusion, const Graph& graph, const Op& fused,
                     const Bucket& bucket);

void add_op(Scheduler& scheduler, const op::Embed& op);
void add_op(Scheduler& scheduler, const op::Linear& op);
void add_op(Scheduler& scheduler, const op::Experts& op);
void add_op(Scheduler& scheduler, const op::Filter& op);

}  // namespace quern::vulkan
