// The ops that take no product with a matrix or a cache.
#pragma once

#include <optional>
#include <string>

#include "backends/vulkan/scheduler.h"
#include "graph/backend.h"

namespace quern::vulkan {

/// As Backend's, for these ops. They refuse no other.
std::optional<std::string> refuses_row_op(const Device& device, const Graph& graph, const Op& op);
bool accepts_row_op(const Device& device, Fusion fusion, const Graph& graph, const Op& fused);

}  // namespace quern::vulkan
