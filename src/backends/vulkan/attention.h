#pragma once

#include <optional>
#include <string>

#include "backends/vulkan/scheduler.h"
#include "graph/backend.h"

namespace quern::vulkan {

/// What one page of a cache's keys takes, and as much again its values.
int64_t page_bytes(const Cache& cache);

std::optional<std::string> refuses_attention(const Graph& graph, const op::Attention& attention);

void add_op(Scheduler& scheduler, const op::Attention& op);

}  // namespace quern::vulkan
