#pragma once

#include <memory>

#include "backends/cuda/kernels/launch.h"
#include "graph/backend.h"

namespace quern::cuda {

Footprint measure_program(const Program& program, const Device& device,
                          const BackendOptions& options);

std::unique_ptr<Executor> load_program(const Program& program, const Device& device,
                                       const BackendOptions& options, const Progress& progress);

}  // namespace quern::cuda
