// The ops that read a matrix.
#pragma once

#include <optional>
#include <string>

#include "backends/vulkan/scheduler.h"
#include "graph/backend.h"

namespace quern::vulkan {

std::optional<std::string> refuses_experts(const Graph& graph, const op::Experts& experts);
/// As Backend's, for Embed, Linear, Experts and Filter.
bool accepts_product(const Device& device, Fusion fusion, const Graph& graph, const Op& fused,
                     const Bucket& bucket);

void add_op(Scheduler& scheduler, const op::Embed& op);
void add_op(Scheduler& scheduler, const op::Linear& op);
void add_op(Scheduler& scheduler, const op::Experts& op);
void add_op(Scheduler& scheduler, const op::Filter& op);

}  // namespace quern::vulkan
