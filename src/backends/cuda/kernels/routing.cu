#include "backends/cuda/kernels/top_experts.cuh"

namespace quern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRouteWarps = 8;
static_assert(kThreads >= Router::kMostExperts);

// A warp for each row.
__global__ void route_kernel(const __grid_constant__ RoutingParams params, uint64_t* stamp) {
  const int rows = *params.rows.actual;
  await_inputs(stamp);
  const int row = blockIdx.x * kRouteWarps + warp_index();
  if (row >= rows) return;
  const Choice choice = choose_experts(params.router, row);
  if (lane_index() >= params.router.active) return;
  const int place = atomicAdd(params.counters + choice.expert * RoutingParams::kCounterStride, 1);
  params.assignments[row * params.router.active + lane_index()] = {choice.expert, place,
                                                                   choice.weight};
}

// Thread e lists the blocks of expert e. Unused entries come last and are empty.
__device__ void list_blocks(const RoutingParams& params, const int* counts) {
  const int expert = threadIdx.x;
  int first = 0;
  int block = 0;
  int total = 0;
  for (int other = 0; other < params.router.experts; ++other) {
    if (other == expert) block = total;
    if (other < expert) first += counts[other];
    total += ceil_div(counts[other], params.block_rows);
  }
  for (int done = 0; done < counts[expert]; done += params.block_rows) {
    params.blocks[block++] = {expert, first + done, min(params.block_rows, counts[expert] - done)};
  }
  for (int unused = total + threadIdx.x; unused < params.block_capacity; unused += kThreads)
    params.blocks[unused] = {};
}

// A block for each row, after one that lists the row blocks.
__global__ void gather_kernel(const __grid_constant__ RoutingParams params, uint64_t* stamp) {
  __shared__ int counts[kThreads];
  __shared__ int places[Router::kMostActive];
  const int rows = *params.rows.actual;
  await_inputs(stamp);
  const int row = static_cast<int>(blockIdx.x) - 1;
  if (row >= rows) return;
  const Router& router = params.router;
  counts[threadIdx.x] = threadIdx.x < router.experts
                            ? params.counters[threadIdx.x * RoutingParams::kCounterStride]
                            : 0;
  __syncthreads();
  if (row < 0) return list_blocks(params, counts);

  for (int rank = warp_index(); rank < router.active; rank += kThreads / kWarp) {
    Assignment& assignment = params.assignments[row * router.active + rank];
    int before = 0;
    for (int other = lane_index(); other < assignment.expert; other += kWarp)
      before += counts[other];
    before = __reduce_add_sync(kAllLanes, before);
    if (lane_index() == 0) places[rank] = assignment.place += before;
  }
  __syncthreads();
  const int64_t width = params.input_width;
  for (int column = threadIdx.x * 4; column < width; column += kThreads * 4) {
    const float4 values = load4(params.input, row * width + column);
    for (int rank = 0; rank < router.active; ++rank)
      store4(params.sorted, places[rank] * width + column, values);
  }
}

// Sums in the order of rank, so the result does not depend on the batch.
__global__ void combine_kernel(const __grid_constant__ RoutingParams params, uint64_t* stamp) {
  const int active = params.router.active;
  const int row = blockIdx.x;
  const int64_t width = params.output_width;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * 4;
  const bool present = row < *params.rows.actual;
  await_inputs(stamp);
  if (row == 0 && threadIdx.x < params.router.experts)
    params.counters[threadIdx.x * RoutingParams::kCounterStride] = 0;
  if (!present || column >= width) return;

  float sums[4] = {};
  const auto add = [&](const Operand& operand, int64_t from_row, float weight) {
    const int64_t index = from_row * width + column;
    if (width % 4 == 0) {
      const float4 values = load4(operand, index);
      sums[0] += weight * values.x;
      sums[1] += weight * values.y;
      sums[2] += weight * values.z;
      sums[3] += weight * values.w;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[i] += column + i < width ? weight * load(operand, index + i) : 0;
  };
  if (params.residual.data != nullptr) add(params.residual, row, 1);
#pragma unroll 4
  for (int rank = 0; rank < active; ++rank) {
    const Assignment assignment = params.assignments[row * active + rank];
    add({params.results.data, false}, assignment.place, assignment.weight);
  }
  if (width % 4 == 0)
    return store4(params.output, row * width + column, {sums[0], sums[1], sums[2], sums[3]});
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < width) store(params.output, row * width + column + i, sums[i]);
  }
}

}  // namespace

void route(const Launch& launch, const RoutingParams& params) {
  launch_kernel(launch, route_kernel, ceil_div(params.rows.capacity, kRouteWarps),
                kRouteWarps * kWarp, 0, params);
}

void gather(const Launch& launch, const RoutingParams& params) {
  launch_kernel(launch, gather_kernel, params.rows.capacity + 1, kThreads, 0, params);
}

void combine(const Launch& launch, const RoutingParams& params) {
  const dim3 grid(params.rows.capacity, ceil_div(params.output_width, 4 * kThreads));
  launch_kernel(launch, combine_kernel, grid, kThreads, 0, params);
}

}  // namespace quern::cuda
