// A Batch as one run of bytes, so that a step needs one copy to the device.
#pragma once

#include "backends/cuda/kernels/step.h"
#include "graph/program.h"

namespace quern::cuda {

/// Where the parts of a batch lie when its bytes start at `base`.
Step step_at(uint8_t* base, const Program& program, const Bucket& bucket);

/// The most bytes that a batch of any plan takes.
int64_t step_capacity(const Program& program);

/// Writes a batch to host memory, and gives the bytes that matter.
int64_t write_step(uint8_t* base, const Program& program, const Bucket& bucket, const Batch& batch);

}  // namespace quern::cuda
