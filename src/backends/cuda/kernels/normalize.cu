// Norms, with the residual sums around them: one pass over memory for up to two norms.
#include <algorithm>

#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/rows.h"

namespace quern::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kMostHeld = NormalizeParams::kLongestRun / kMostThreads;

// Each use in a kernel has its own `Slot`, which saves a second barrier.
template <int Slot>
QUERN_DEVICE float block_sum(float value) {
  __shared__ float sums[kMostThreads / kWarp];
  value = warp_sum(value);
  if (blockDim.x == kWarp) return value;
  if (lane_index() == 0) sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_sum(lane_index() < blockDim.x / kWarp ? sums[lane_index()] : 0);
}

// A thread's share of a run of columns, in pieces of `Piece`. It is zero past the run's end.
template <int Piece, int Held>
struct Share {
  float values[Held / Piece][Piece] = {};

  template <typename Use>
  QUERN_DEVICE static void for_each_piece(int run, Use use) {
#pragma unroll
    for (int i = 0; i < Held / Piece; ++i) {
      const int column = (i * blockDim.x + threadIdx.x) * Piece;
      if (column < run) use(i, column);
    }
  }
  template <typename Use>
  QUERN_DEVICE void for_each(int run, Use use) {
    for_each_piece(run, [&](int i, int) {
#pragma unroll
      for (int j = 0; j < Piece; ++j) use(values[i][j], i, j);
    });
  }

  QUERN_DEVICE void read(const Operand& from, int64_t first, int run) {
    // One branch around all loads, so that they overlap.
    if (from.f32) {
      for_each_piece(run, [&](int i, int at) { load({from.data, true}, first + at, values[i]); });
    } else {
      for_each_piece(run, [&](int i, int at) { load({from.data, false}, first + at, values[i]); });
    }
  }
  QUERN_DEVICE void read(const float* vector, int run) {
    if (vector != nullptr) read({const_cast<float*>(vector), true}, 0, run);
  }
  QUERN_DEVICE void write(const Operand& to, int64_t first, int run) const {
    for_each_piece(run, [&](int i, int at) { store(to, first + at, values[i]); });
  }

  QUERN_DEVICE void center(int run) {
    float sum = 0;
    for_each(run, [&](float x, int, int) { sum += x; });
    const float mean = block_sum<2>(sum) / run;
    for_each(run, [&](float& x, int, int) { x -= mean; });
  }

  template <int Slot>
  QUERN_DEVICE void normalize(const Share& gain, float epsilon, int run) {
    float squares = 0;
    for_each(run, [&](float x, int, int) { squares += x * x; });
    const float factor = rsqrtf(block_sum<Slot>(squares) / run + epsilon);
    for_each(run, [&](float& x, int i, int j) { x *= factor * gain.values[i][j]; });
  }

  QUERN_DEVICE void add(const Share& other, int run) {
    for_each(run, [&](float& x, int i, int j) { x += other.values[i][j]; });
  }
};

QUERN_DEVICE void prefetch_run(const Operand& rows, int64_t first, int run) {
  const int size = rows.f32 ? 4 : 2;
  const int byte = threadIdx.x * 128;
  if (rows.data != nullptr && first >= 0 && byte < run * size)
    prefetch_line(static_cast<const uint8_t*>(rows.data) + first * size + byte);
}

// Blocks take the runs of all rows from the last down: the kernel before has just written those, so
// they are still in L2, and the next one starts with the first. With `Several`, a block takes more
// than one, and keeps the gains, which for long runs are more than L1 holds.
template <int Piece, int Held, bool Several>
__global__ __launch_bounds__(kMostThreads, Several ? 2 : 0) void normalize_kernel(
    const __grid_constant__ NormalizeParams params, uint64_t* stamp) {
  const Sum& sum = params.sum;
  const int run = params.run;
  const int64_t stride = int64_t{gridDim.x} * run;
  int64_t first = int64_t{*params.rows.actual} * params.width - (blockIdx.x + int64_t{1}) * run;
  if (blockIdx.x == 0 && threadIdx.x * kWarp < run) {
    if (sum.norm.gain != nullptr) prefetch_line(sum.norm.gain + threadIdx.x * kWarp);
    if (params.next.gain != nullptr) prefetch_line(params.next.gain + threadIdx.x * kWarp);
  }
  await_inputs(stamp);

  Share<Piece, Held> gains[2];
  if constexpr (Several) {
    gains[0].read(sum.norm.gain, run);
    gains[1].read(params.next.gain, run);
  }
  for (; first >= 0; first -= stride) {
    Share<Piece, Held> x;
    Share<Piece, Held> addend;
    x.read(sum.right, first, run);
    if (sum.left.data != nullptr) addend.read(sum.left, first, run);
    if constexpr (Several) {
      prefetch_run(sum.right, first - stride, run);
      prefetch_run(sum.left, first - stride, run);
    }
    addend.read(params.bias, run);
    if (params.centered) x.center(run);
    if (sum.norm.gain != nullptr) {
      if constexpr (!Several) gains[0].read(sum.norm.gain, run);
      x.template normalize<0>(gains[0], sum.norm.epsilon, run);
    }
    x.add(addend, run);
    x.for_each(run, [&](float& value, int, int) { value *= sum.factor; });
    const bool twice = params.next.gain != nullptr;
    if (twice) {
      x.write(sum.output, first, run);
      if constexpr (!Several) gains[1].read(params.next.gain, run);
      x.template normalize<1>(gains[1], params.next.epsilon, run);
    }
    x.for_each(run, [&](float& value, int, int) { value = clamp(value, params.bounds); });
    x.write(twice ? params.next_output : sum.output, first, run);
    if constexpr (!Several) break;
    __syncthreads();
  }
}

template <int Piece, int Held, bool Several = false>
void launch_shares(const Launch& launch, const NormalizeParams& params) {
  const int threads = round_up(ceil_div(params.run, Held), kWarp);
  const int resident = 2 * kMostThreads / threads * launch.device.multiprocessors;
  launch_kernel(launch, normalize_kernel<Piece, Held, Several>,
                Several ? resident : params.rows.capacity * (params.width / params.run), threads, 0,
                params);
}

}  // namespace

void normalize(const Launch& launch, const NormalizeParams& params) {
  constexpr int kFewestHeld = 12;
  constexpr int kLong = 3072;
  constexpr int kMany = 2048;
  if (params.run % 4 != 0) return launch_shares<1, kMostHeld>(launch, params);
  if (params.run > kFewestHeld * kMostThreads) return launch_shares<4, kMostHeld>(launch, params);
  if (params.run >= kLong && params.rows.capacity >= kMany)
    return launch_shares<4, kFewestHeld, true>(launch, params);
  launch_shares<4, kFewestHeld>(launch, params);
}

}  // namespace quern::cuda
