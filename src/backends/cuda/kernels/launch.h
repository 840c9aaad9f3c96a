// What every kernel's host entry point takes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "base/numeric.h"

namespace quern::cuda {

/// Whether this build has the kernels that only sm_90a can run.
#ifdef QUERN_HOPPER_KERNELS
constexpr bool kHopperKernels = true;
#else
constexpr bool kHopperKernels = false;
#endif

/// The limits that kernels are chosen and sized by.
struct Device {
  int multiprocessors = 0;
  int shared_bytes = 0;  // for one block
  bool overlap = false;  // a kernel may start while the one before it runs (sm_90)
  bool hopper = false;   // wgmma and the tensor copy engine
  // See BackendOptions.
  bool fp8 = false;
  bool batch_invariant = false;
  bool q8_cache = false;
};

struct Launch {
  Device device;
  cudaStream_t stream = nullptr;
  uint64_t* stamp = nullptr;  // if set, receives the time at which the kernel's inputs were ready
};

/// Rows of activations, without gaps.
struct Operand {
  void* data = nullptr;
  bool f32 = false;  // otherwise bf16
};

/// A number of rows that is known only on the device, so that a captured launch serves any batch.
struct RowCount {
  const int* actual = nullptr;  // null for a picture's pixels, which are always `capacity`
  int capacity = 0;
  const int32_t* tokens = nullptr;  // that the rows belong to; null when each token has one

  QUERN_SHARED int count() const { return actual != nullptr ? *actual : capacity; }
  QUERN_SHARED int token(int row) const { return tokens != nullptr ? tokens[row] : row; }
};

/// Throws an Error that names `action` unless `status` is success.
void check(cudaError_t status, const char* action);

void launch_kernel(const Launch& launch, const void* kernel, dim3 grid, int threads,
                   int shared_bytes, const void* params);

/// Every kernel takes one struct of parameters and the stamp.
template <typename Params>
void launch_kernel(const Launch& launch, void (*kernel)(Params, uint64_t*), dim3 grid, int threads,
                   int shared_bytes, const Params& params) {
  launch_kernel(launch, reinterpret_cast<const void*>(kernel), grid, threads, shared_bytes,
                &params);
}

}  // namespace quern::cuda
