// Rounding rows to e4m3. Each row's largest magnitude becomes the type's largest.
#include <cuda_fp8.h>

#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/primitives.cuh"
#include "base/row_reader.h"

namespace quern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr float kLargestFp8 = 448;

QUERN_DEVICE uint32_t pack_fp8(float4 values) {
  return __nv_fp8x4_e4m3(values).__x;
}

// For a row whose threads have each seen `largest`.
QUERN_DEVICE float row_scale(float largest) {
  __shared__ float of_warps[kThreads / kWarp];
  largest = warp_max(largest);
  if (lane_index() == 0) of_warps[threadIdx.x / kWarp] = largest;
  __syncthreads();
  return fmaxf(warp_max(of_warps[lane_index() % (kThreads / kWarp)]), 1e-30F) / kLargestFp8;
}

// A block for each row, those of the padding included.
__global__ void repack_fp8_kernel(const __grid_constant__ RepackParams params, uint64_t* stamp) {
  await_inputs(stamp);
  const Matrix& target = params.target;
  const int row = blockIdx.x;
  const auto weight = [&](int column) {
    if (row >= params.rows || column >= target.columns) return 0.0F;
    return read_float(params.encoding.type, params.source + row * params.row_size.codes, column) *
           params.encoding.multiplier;
  };
  float largest = 0;
  for (int column = threadIdx.x; column < target.columns; column += kThreads)
    largest = fmaxf(largest, fabsf(weight(column)));
  const float scale = row_scale(largest);
  if (threadIdx.x == 0) const_cast<float*>(target.row_scales)[row] = scale;
  auto* tile = const_cast<uint8_t*>(target.tile(0, row / kTileRows));
  for (int at = 4 * threadIdx.x; at < target.slabs * kSlabRowBytes; at += 4 * kThreads) {
    uint8_t* slab = tile + at / kSlabRowBytes * target.format.slab_bytes;
    *reinterpret_cast<uint32_t*>(slab + slab_offset(row % kTileRows, at % kSlabRowBytes)) =
        pack_fp8(float4{weight(at), weight(at + 1), weight(at + 2), weight(at + 3)} * (1 / scale));
  }
}

// A block for each row, from the last down: the kernel before has just written those.
template <int Pieces>
__global__ __launch_bounds__(kThreads) void round_to_fp8_kernel(
    const __grid_constant__ Fp8Params params, uint64_t* stamp) {
  const int64_t row = *params.rows.actual - 1 - static_cast<int>(blockIdx.x);
  await_inputs(stamp);
  if (row < 0) return;
  const int pieces = params.width / 8;
  uint4 held[Pieces] = {};
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    const int piece = i * kThreads + threadIdx.x;
    if (piece < pieces) held[i] = static_cast<const uint4*>(params.input)[row * pieces + piece];
  }
  __nv_bfloat162 largest = {};
#pragma unroll
  for (int i = 0; i < 4 * Pieces; ++i)
    largest = __hmax2(largest, __habs2(reinterpret_cast<const __nv_bfloat162*>(held)[i]));
  const float scale = row_scale(fmaxf(__low2float(largest), __high2float(largest)));
  if (threadIdx.x == 0) params.scales[row] = scale;
  const float factor = 1 / scale;
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    const int piece = i * kThreads + threadIdx.x;
    if (piece >= pieces) break;
    static_cast<uint2*>(params.output)[row * pieces + piece] = {
        pack_fp8(widen(uint2{held[i].x, held[i].y}) * factor),
        pack_fp8(widen(uint2{held[i].z, held[i].w}) * factor)};
  }
}

}  // namespace

void repack_fp8(const Launch& launch, const RepackParams& params) {
  launch_kernel(launch, repack_fp8_kernel, params.target.tiles * kTileRows, kThreads, 0, params);
}

void round_to_fp8(const Launch& launch, const Fp8Params& params) {
  constexpr int kFewPieces = 2;
  launch_kernel(launch,
                params.width <= 8 * kFewPieces * kThreads
                    ? round_to_fp8_kernel<kFewPieces>
                    : round_to_fp8_kernel<Fp8Params::kWidest / 8 / kThreads>,
                params.rows.capacity, kThreads, 0, params);
}

}  // namespace quern::cuda
