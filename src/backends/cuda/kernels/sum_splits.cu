#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/slab.cuh"

namespace quern::cuda {
namespace {

// The grid is [tiles, row blocks], with a warp for each eight rows. The order of the sum is fixed.
__global__ void sum_splits_kernel(const __grid_constant__ GemmParams params, uint64_t* stamp) {
  const int tile = blockIdx.x;
  const int eight = warp_index();
  const GemmPart part = gemm_part(params, blockIdx.y, 0);
  const int count = part.rows.count - 8 * eight;
  const float2 bias =
      count > 0 ? bias_of(params.matrix, params.epilogue, part.rows.expert, tile, fragment_row())
                : float2{};
  const PairWriter writer(params.epilogue, tile, fragment_row());
  await_inputs(stamp);
  if (count <= 0) return;

  const float4* first = partial_sums(params, part, tile, eight);
  float4 splits[GemmParams::kMostSplits];
#pragma unroll
  for (int split = 0; split < GemmParams::kMostSplits; ++split)
    splits[split] = split < params.splits ? first[split * kWarp] : float4{};
  float sums[1][4] = {};
#pragma unroll
  for (const float4& split : splits) {
    sums[0][0] += split.x;
    sums[0][1] += split.y;
    sums[0][2] += split.z;
    sums[0][3] += split.w;
  }
  const float scale = params.matrix.format.codes == Codes::fp4 ? kSumScale<Codes::fp4> : 1;
  writer.write_fragments(sums, scale, bias, part.rows.first + 8 * eight, count);
}

}  // namespace

void sum_splits(const Launch& launch, const GemmParams& params) {
  launch_kernel(launch, sum_splits_kernel, dim3(params.matrix.tiles, params.block_capacity),
                params.block_rows / 8 * kWarp, 0, params);
}

}  // namespace quern::cuda
