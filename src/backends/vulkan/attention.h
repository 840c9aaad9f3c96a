#pragma once

#include <optional>
#include <string>

#include "backends/vulkan/scheduler.h"
#include "graph/backend.h"

namespace quern::vulkan {

/// What one page of a cache's keys takes, and as much again its values.
int64_t page_bytes(const Device& device, const Cache& cache);

std::optional<std::string> refuses_attention(const Device& device, const Graph& graph,
                                             const op::Attention& attention);
bool accepts_attention(const Device& device, Fusion fusion, const op::Attention& fused);

}  // namespace quern::vulkan
