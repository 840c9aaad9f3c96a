// Kernels that measure.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/launch.h"

namespace quern::cuda {

/// The architecture that the kernels for this GPU were compiled for, such as 90; 0 if there are
/// none.
int compiled_architecture();

/// Only leaves its stamp, which ends the time of the kernel before it.
void mark(const Launch& launch);

struct ReadParams {
  void* data = nullptr;
  int64_t bytes = 0;
};
void read_all(const Launch& launch, const ReadParams& params);

}  // namespace quern::cuda
