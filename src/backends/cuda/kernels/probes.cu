#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/probes.h"

namespace quern::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kLoadsInFlight = 8;

__global__ void mark_kernel(int, uint64_t* stamp) {
  await_inputs(stamp);
}

__global__ void read_kernel(ReadParams params, uint64_t* stamp) {
  await_inputs(stamp);
  auto* chunks = static_cast<uint4*>(params.data) +
                 int64_t{blockIdx.x} * kThreads * kLoadsInFlight + threadIdx.x;
  uint32_t mixed = 0;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const uint4 chunk = chunks[i * kThreads];
    mixed += chunk.x ^ chunk.y ^ chunk.z ^ chunk.w;
  }
  if (mixed == 0x9e3779b9) chunks->x = 0;  // keeps the loads from being optimized away
}

}  // namespace

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  const bool found = cudaFuncGetAttributes(&attributes, mark_kernel) == cudaSuccess;
  cudaGetLastError();
  return found ? attributes.ptxVersion : 0;
}

void mark(const Launch& launch) {
  launch_kernel(launch, mark_kernel, 1, 1, 0, 0);
}

void read_all(const Launch& launch, const ReadParams& params) {
  launch_kernel(launch, read_kernel, params.bytes / (kThreads * kLoadsInFlight * sizeof(uint4)),
                kThreads, 0, params);
}

}  // namespace quern::cuda
