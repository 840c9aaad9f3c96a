#include "backends/cuda/kernels/pictures.h"

#include <algorithm>

#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWide = 8;  // channels that a thread takes, where they divide
constexpr int kPixelsAtOnce = 4;

// A thread for each piece of an input pixel.
template <int Piece>
__global__ void enlarge_kernel(const __grid_constant__ EnlargeParams params, uint64_t* stamp) {
  await_inputs(stamp);
  const unsigned pieces = params.channels / Piece;
  const unsigned piece = blockIdx.x * kThreads + threadIdx.x;
  const int64_t line = int64_t{params.raster.width} * params.channels;
  if (piece * Piece >= line) return;
  float x[Piece];
  load(params.input, blockIdx.y * line + piece * Piece, x);
  const int64_t first = 4 * blockIdx.y * line + (piece + piece / pieces * pieces) * Piece;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    store(params.output, first + i / 2 * 2 * line + i % 2 * params.channels, x);
}

// A block's threads lie as [pixels, pieces], so each keeps to the same channels.
template <int Piece>
struct Lattice {
  const GroupNormParams& params;
  int pieces = params.channels / Piece;
  int lines = blockDim.x / pieces;
  int line = threadIdx.x / pieces;
  int channel = threadIdx.x % pieces * Piece;

  QUERN_DEVICE int group_size() const { return params.channels / params.groups; }

  // Calls `use` with each of the thread's pieces and its place. Downwards, a kernel starts with
  // what the one before has left in L2.
  template <bool Downwards, typename Use>
  QUERN_DEVICE void for_each(Use use) const {
    if (line >= lines) return;
    const int stride = lines * kPixelsAtOnce;
    for (int first = blockIdx.x * stride + line; first < params.pixels;
         first += gridDim.x * stride) {
      const auto place = [&](int i) {
        const int pixel = first + i * lines;
        return int64_t{Downwards ? params.pixels - 1 - pixel : pixel} * params.channels + channel;
      };
      float x[kPixelsAtOnce][Piece];
      const auto read_all = [&](bool f32) {
#pragma unroll
        for (int i = 0; i < kPixelsAtOnce; ++i) {
          if (first + i * lines < params.pixels) load({params.input.data, f32}, place(i), x[i]);
        }
      };
      // One branch around all loads, so that they overlap.
      params.input.f32 ? read_all(true) : read_all(false);
#pragma unroll
      for (int i = 0; i < kPixelsAtOnce; ++i) {
        if (first + i * lines < params.pixels) use(x[i], place(i));
      }
    }
  }
};

// Sums are taken about one of the group's own numbers, or a large mean would drown the variance.
QUERN_DEVICE float pivot_of(const GroupNormParams& params, int group) {
  return load(params.input, int64_t{params.pixels / 2} * params.channels +
                                group * (params.channels / params.groups));
}

// Has a warp add up what the blocks found for one group.
QUERN_DEVICE void finish_group(const GroupNormParams& params, int group) {
  auto* moments = reinterpret_cast<float2*>(params.moments);
  float2 sums = {};
  for (int block = lane_index(); block < gridDim.x; block += kWarp)
    sums += __ldcg(moments + (1 + block) * params.groups + group);
  const int group_size = params.channels / params.groups;
  const float count = static_cast<float>(params.pixels) * group_size;
  const float mean = warp_sum(sums.x) / count;
  const float variance = larger(warp_sum(sums.y) / count - mean * mean, 0);
  if (lane_index() == 0)
    moments[group] = {pivot_of(params, group) + mean, rsqrtf(variance + params.epsilon)};
}

template <int Piece>
__global__ void measure_groups_kernel(const __grid_constant__ GroupNormParams params,
                                      uint64_t* stamp) {
  extern __shared__ float2 shared_sums[];  // [lines, channels]
  await_inputs(stamp);
  const Lattice<Piece> at{params};
  float pivots[Piece];
#pragma unroll
  for (int i = 0; i < Piece; ++i) pivots[i] = pivot_of(params, (at.channel + i) / at.group_size());
  float2 sums[Piece] = {};
  at.template for_each<true>([&](const float (&x)[Piece], int64_t) {
#pragma unroll
    for (int i = 0; i < Piece; ++i) {
      const float away = x[i] - pivots[i];
      sums[i] += {away, away * away};
    }
  });
#pragma unroll
  for (int i = 0; i < Piece; ++i) shared_sums[threadIdx.x * Piece + i] = sums[i];
  __syncthreads();

  const int warps = blockDim.x / kWarp;
  for (int group = warp_index(); group < params.groups; group += warps) {
    float2 total = {};
    for (int i = lane_index(); i < at.lines * at.group_size(); i += kWarp) {
      total += shared_sums[i / at.group_size() * params.channels + group * at.group_size() +
                           i % at.group_size()];
    }
    total = {warp_sum(total.x), warp_sum(total.y)};
    if (lane_index() == 0)
      reinterpret_cast<float2*>(params.moments)[(1 + blockIdx.x) * params.groups + group] = total;
  }
  if (!arrives_last(params.arrivals, gridDim.x)) return;
  for (int group = warp_index(); group < params.groups; group += warps) finish_group(params, group);
}

template <int Piece>
__global__ void normalize_groups_kernel(const __grid_constant__ GroupNormParams params,
                                        uint64_t* stamp) {
  await_inputs(stamp);
  const Lattice<Piece> at{params};
  float means[Piece];
  float gains[Piece];
  float biases[Piece];
#pragma unroll
  for (int i = 0; i < Piece; ++i) {
    const float* moments = params.moments + 2 * ((at.channel + i) / at.group_size());
    means[i] = moments[0];
    gains[i] = moments[1] * params.gain[at.channel + i];
    biases[i] = params.bias[at.channel + i];
  }
  at.template for_each<false>([&](float (&x)[Piece], int64_t place) {
#pragma unroll
    for (int i = 0; i < Piece; ++i) {
      x[i] = (x[i] - means[i]) * gains[i] + biases[i];
      if (params.silu) x[i] = silu(x[i]);
    }
    store(params.output, place, x);
  });
}

using GroupKernel = void (*)(GroupNormParams, uint64_t*);

void launch_lattice(const Launch& launch, const GroupNormParams& params, GroupKernel wide,
                    GroupKernel narrow, int bytes_for_a_channel) {
  const int piece = params.channels % kWide == 0 ? kWide : 1;
  const int pieces = params.channels / piece;
  const int threads = std::max(kThreads, round_up(pieces, kWarp));
  const int blocks = ceil_div(params.pixels, threads / pieces * kPixelsAtOnce);
  launch_kernel(launch, piece == kWide ? wide : narrow,
                std::min(blocks, group_norm_blocks(launch.device)), threads,
                threads * piece * bytes_for_a_channel, params);
}

}  // namespace

void enlarge(const Launch& launch, const EnlargeParams& params) {
  const int piece = params.channels % kWide == 0 ? kWide : 1;
  const dim3 grid(ceil_div(params.raster.width * params.channels / piece, kThreads),
                  params.raster.height);
  launch_kernel(launch, piece == kWide ? enlarge_kernel<kWide> : enlarge_kernel<1>, grid, kThreads,
                0, params);
}

void measure_groups(const Launch& launch, const GroupNormParams& params) {
  launch_lattice(launch, params, measure_groups_kernel<kWide>, measure_groups_kernel<1>,
                 sizeof(float2));
}

void normalize_groups(const Launch& launch, const GroupNormParams& params) {
  launch_lattice(launch, params, normalize_groups_kernel<kWide>, normalize_groups_kernel<1>, 0);
}

}  // namespace quern::cuda
