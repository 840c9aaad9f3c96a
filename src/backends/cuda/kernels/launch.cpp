#include "backends/cuda/kernels/launch.h"

#include <array>

#include "base/error.h"

namespace quern::cuda {
namespace {

void reserve_shared(const Device& device, const void* kernel, int bytes) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  const int room = device.shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  if (bytes > room)
    fail(Fault::internal, "a kernel asks for {} bytes of shared memory, and may have {}", bytes,
         room);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room),
        "reserve shared memory");
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it, if the context survives
  fail(status == cudaErrorMemoryAllocation ? Fault::out_of_memory : Fault::device,
       "CUDA failed to {}: {}", action, cudaGetErrorString(status));
}

void launch_kernel(const Launch& launch, const void* kernel, dim3 grid, int threads,
                   int shared_bytes, const void* params) {
  constexpr int kSharedWithoutAsking = 32 << 10;
  if (shared_bytes > kSharedWithoutAsking) reserve_shared(launch.device, kernel, shared_bytes);
  // Two kernels share a multiprocessor only if they divide its memory in the same way.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "load a kernel");

  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid,
                                  .blockDim = dim3(threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                  .stream = launch.stream,
                                  .attrs = &overlap,
                                  .numAttrs = launch.device.overlap ? 1U : 0U};
  uint64_t* stamp = launch.stamp;
  std::array<void*, 2> arguments = {const_cast<void*>(params), static_cast<void*>(&stamp)};
  check(cudaLaunchKernelExC(&config, kernel, arguments.data()), "launch a kernel");
}

}  // namespace quern::cuda
