#pragma once

#include <memory>

#include "backends/vulkan/device.h"
#include "backends/vulkan/memory.h"
#include "graph/backend.h"

namespace quern::vulkan {

std::unique_ptr<Executor> load_program(Context& context, const Program& program,
                                       const Device& device, int threads, const Progress& progress);

}  // namespace quern::vulkan
