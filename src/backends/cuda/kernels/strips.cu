// The ops that reach along a sequence without a cache. None takes a large share of any network.
#include <algorithm>

#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

// A block takes 32 columns of some of the pools, and its warps take turns at a pool's rows.
__global__ void pool_kernel(const __grid_constant__ PoolParams params, uint64_t* stamp) {
  __shared__ float parts[kWarps][kWarp];
  const int warp = warp_index();
  const int column = min(blockIdx.x * kWarp + lane_index(), params.width - 1U);
  const Pooling pooling = params.pooling;
  const auto join = [&](float left, float right) {
    return pooling == Pooling::max ? larger(left, right) : left + right;
  };
  await_inputs(stamp);
  for (int row = blockIdx.y; row < *params.rows.actual; row += gridDim.y) {
    int first = params.step.pool_starts[row];
    int last = params.step.wanted[row];
    if (pooling == Pooling::first) last = first;
    if (pooling == Pooling::last) first = last;
    const float count = last - first + 1;
    const float slope = pooling == Pooling::weighted_mean ? 1 : 0;
    const float first_weight = 1 + slope * params.step.position(first);

    float result = pooling == Pooling::max ? -INFINITY : 0;
#pragma unroll 8
    for (int token = first + warp; token <= last; token += kWarps) {
      result = join(result, (first_weight + slope * (token - first)) *
                                load(params.input, int64_t{token} * params.width + column));
    }
    parts[warp][lane_index()] = result;
    __syncthreads();
    if (warp == 0 && blockIdx.x * kWarp + lane_index() < params.width) {
      for (int other = 1; other < kWarps; ++other)
        result = join(result, parts[other][lane_index()]);
      const float total = count * (first_weight + slope * (count - 1) / 2);
      if (pooling != Pooling::max) result /= pooling == Pooling::root_mean ? sqrtf(total) : total;
      store(params.output, int64_t{row} * params.output_width + params.output_column + column,
            result);
    }
    __syncthreads();
  }
}

// The grid is [rows, runs of columns], with a thread for each output.
__global__ void convolve_kernel(const __grid_constant__ ConvolveParams params, uint64_t* stamp) {
  const auto& [lines, columns, depthwise] = params.kernel;
  const int row = blockIdx.x;
  const int output = blockIdx.y * kThreads + threadIdx.x;
  const bool present = row < *params.rows.actual && output < params.output_width;
  await_inputs(stamp);
  if (!present) return;

  const Span span = params.step.spans[params.step.span_of_row[row]];
  const int out_columns = columns.size / columns.stride;
  const int out_channels = params.output_width / (lines.size / lines.stride * out_columns);
  const int channels = params.input_width / (lines.size * columns.size);
  const int terms = depthwise ? 1 : channels;
  const int pixel = output / out_channels;
  const int channel = output % out_channels;
  const int top =
      (row - span.first_row) * lines.size + pixel / out_columns * lines.stride - lines.before;
  const int left = pixel % out_columns * columns.stride - columns.before;
  float sum = 0;
  for (int tap = 0; tap < lines.taps * columns.taps; ++tap) {
    const int y = top + tap / columns.taps;
    const int x = left + tap % columns.taps;
    if (y < 0 || y >= span.count * lines.size || x < 0 || x >= columns.size) continue;
    const int64_t first = int64_t{span.first_row} * params.input_width +
                          (int64_t{y} * columns.size + x) * channels + (depthwise ? channel : 0);
    const float* weights = params.weights + tap * terms * out_channels + channel;
#pragma unroll 8
    for (int i = 0; i < terms; ++i)
      sum += load(params.input, first + i) * weights[i * out_channels];
  }
  store(params.output, int64_t{row} * params.output_width + output, sum);
}

// A warp for each head of each row. It reads keys and values where the step left them.
__global__ void relative_attention_kernel(const __grid_constant__ AttentionParams params,
                                          uint64_t* stamp) {
  constexpr int kHeld = kLargestHead / kWarp;
  const int index = blockIdx.x * kWarps + warp_index();
  const int row = index / params.heads;
  const int size = params.head_size;
  const int kv_head = index % params.heads / (params.heads / params.kv_heads);
  const bool present = row < *params.rows.actual;
  await_inputs(stamp);
  if (!present) return;
  const auto for_each_column = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kWarp + lane_index() < size) use(i, i * kWarp + lane_index());
    }
  };

  float query[kHeld] = {};
  float sums[kHeld] = {};
  float largest = kNoScore;
  float total = 0;
  for_each_column(
      [&](int i, int at) { query[i] = load(params.query.values, int64_t{index} * size + at); });
  const int furthest = min(params.window.behind, params.step.position(row));
  for (int distance = 0; distance <= furthest; ++distance) {
    const int64_t head = (int64_t{row - distance} * params.kv_heads + kv_head) * size;
    const float* relative = params.relative_keys + (distance * params.kv_heads + kv_head) * size;
    float score = 0;
    for_each_column([&](int i, int at) {
      score += query[i] * (load(params.key.values, head + at) + relative[at]);
    });
    score = params.scale * warp_sum(score);
    score = kLog2E * (params.cap > 0 ? params.cap * tanhf(score / params.cap) : score);
    const float shrink = fast_exp2(fminf(largest - score, 0));
    largest = fmaxf(largest, score);
    const float weight = fast_exp2(score - largest);
    total = total * shrink + weight;
    for_each_column([&](int i, int at) {
      sums[i] = sums[i] * shrink + weight * load(params.value.values, head + at);
    });
  }
  for_each_column([&](int i, int at) {
    store(params.output, int64_t{index} * size + at, clamp(sums[i] / total, params.bounds));
  });
}

}  // namespace

void pool(const Launch& launch, const PoolParams& params) {
  const int pools_at_once = std::min(params.rows.capacity, launch.device.multiprocessors);
  launch_kernel(launch, pool_kernel, dim3(ceil_div(params.width, kWarp), pools_at_once), kThreads,
                0, params);
}

void convolve(const Launch& launch, const ConvolveParams& params) {
  const dim3 grid(params.rows.capacity, ceil_div(params.output_width, kThreads));
  launch_kernel(launch, convolve_kernel, grid, kThreads, 0, params);
}

void relative_attention(const Launch& launch, const AttentionParams& params) {
  launch_kernel(launch, relative_attention_kernel,
                ceil_div(params.rows.capacity * params.heads, kWarps), kThreads, 0, params);
}

}  // namespace quern::cuda
