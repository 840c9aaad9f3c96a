#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/kernels/slab.cuh"

namespace quern::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMappedPerThread = 4;
constexpr int kWarps = kThreads / kWarp;

QUERN_DEVICE float block_sum(float value) {
  __shared__ float sums[kWarps];
  value = warp_sum(value);
  if (lane_index() == 0) sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_sum(lane_index() < kWarps ? sums[lane_index()] : 0);
}

// A block for each head of each row. The first 4,096 columns wait in registers between the passes.
__global__ void normalize_kernel(const __grid_constant__ RowParams params, uint64_t* stamp) {
  constexpr int kHeld = 4;
  const int size = params.head_size;
  const int held_columns = size % 4 == 0 ? min(size, kHeld * 4 * kThreads) : 0;
  const auto column_of = [](int i) { return (i * kThreads + static_cast<int>(threadIdx.x)) * 4; };
  const int64_t first = int64_t{blockIdx.x} * params.width + blockIdx.y * size;
  const bool present = blockIdx.x < *params.rows.actual;
  if (threadIdx.x * 32 < size) prefetch_line(params.norm.gain + threadIdx.x * 32);
  await_inputs(stamp);
  if (!present) return;

  float4 held[kHeld] = {};
  float4 gains[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (column_of(i) >= held_columns) continue;
    held[i] = load4(params.input, first + column_of(i));
    gains[i] = *reinterpret_cast<const float4*>(params.norm.gain + column_of(i));
  }
  float squares = 0;
#pragma unroll
  for (const float4& x : held) squares += sum_of_squares(x);
  for (int column = held_columns + threadIdx.x; column < size; column += kThreads) {
    const float x = load(params.input, first + column);
    squares += x * x;
  }
  const float factor = rsqrtf(block_sum(squares) / size + params.norm.epsilon);
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (column_of(i) >= held_columns) continue;

    store4(params.output, first + column_of(i), held[i] * factor * gains[i]);
  }
  for (int column = held_columns + threadIdx.x; column < size; column += kThreads) {
    store(params.output, first + column,
          load(params.input, first + column) * factor * params.norm.gain[column]);
  }
}

// The grid is [rows, runs of columns]. `Compute` gives one output from its row and column.
template <typename Compute>
__global__ void map_kernel(const __grid_constant__ RowParams params, uint64_t* stamp) {
  const int64_t row = blockIdx.x;
  const bool present = row < *params.rows.actual;
  await_inputs(stamp);
  if (!present) return;
  const auto column = [](int i) {
    return static_cast<int>((blockIdx.y * kMappedPerThread + i) * kThreads + threadIdx.x);
  };
  float results[kMappedPerThread];
#pragma unroll
  for (int i = 0; i < kMappedPerThread; ++i)
    results[i] = Compute::at(params, row, min(column(i), params.width - 1));
#pragma unroll
  for (int i = 0; i < kMappedPerThread; ++i) {
    if (column(i) < params.width) store(params.output, row * params.width + column(i), results[i]);
  }
}

QUERN_DEVICE float input_at(const RowParams& params, int64_t row, int column) {
  return load(params.input, row * params.width + column);
}

struct Scale {
  QUERN_DEVICE static float at(const RowParams& params, int64_t row, int column) {
    const float scaled = params.factor * input_at(params, row, column);
    return params.cap > 0 ? params.cap * tanhf(scaled / params.cap) : scaled;
  }
};

struct Narrow {
  QUERN_DEVICE static float at(const RowParams& params, int64_t row, int column) {
    return input_at(params, params.step.wanted[row], column);
  }
};

struct Add {
  QUERN_DEVICE static float at(const RowParams& params, int64_t row, int column) {
    return input_at(params, row, column) + load(params.second, row * params.width + column);
  }
};

struct Activate {
  QUERN_DEVICE static float at(const RowParams& params, int64_t row, int column) {
    return activate(params.activation, input_at(params, row, column),
                    load(params.second, row * params.width + column));
  }
};

struct Rotate {
  QUERN_DEVICE static float at(const RowParams& params, int64_t row, int column) {
    const int half = params.head_size / 2;
    const bool second = column % params.head_size >= half;
    const int first = second ? column - half : column;
    const float2 pair = rotated({input_at(params, row, first), input_at(params, row, first + half)},
                                rotation(params.rope, params.step.position(row), first % half));
    return second ? pair.y : pair.x;
  }
};

template <typename Compute>
void map_rows(const Launch& launch, const RowParams& params) {
  const dim3 grid(params.rows.capacity, ceil_div(params.width, kMappedPerThread * kThreads));
  launch_kernel(launch, map_kernel<Compute>, grid, kThreads, 0, params);
}

// A warp for each slab of each token's tile. Reading the packed layout lets a tied output head
// share the table.
template <Codes C>
__global__ void embed_kernel(const __grid_constant__ EmbedParams params, uint64_t* stamp) {
  const Matrix& table = params.table;
  const int row = blockIdx.x;
  const int slab = blockIdx.y * kWarps + warp_index();
  const bool present = row < params.step.counts->tokens && slab < table.slabs;
  const int entry = params.step.tokens[row];
  await_inputs(stamp);
  if (!present) return;
  const int token = resolve_token(entry, params.previous_draws);
  if (fragment_row() != token % kTileRows / 2) return;

  float2 pairs[kSlabColumns / 8];
  SlabReader<C>::read_row(table.tile(0, token / kTileRows) + slab * table.format.slab_bytes,
                          table.format.scales, token % 2, pairs);
#pragma unroll
  for (int i = 0; i < kSlabColumns / 8; ++i) {
    const int column = slab * kSlabColumns + i * 8 + 2 * fragment_pair();
    const int64_t index = int64_t{row} * table.columns + column;
    if (column < table.columns) store(params.output, index, pairs[i].x);
    if (column + 1 < table.columns) store(params.output, index + 1, pairs[i].y);
  }
}

}  // namespace

void normalize(const Launch& launch, const RowParams& params) {
  launch_kernel(launch, normalize_kernel,
                dim3(params.rows.capacity, params.width / params.head_size), kThreads, 0, params);
}

void rotate(const Launch& launch, const RowParams& params) {
  map_rows<Rotate>(launch, params);
}
void activate(const Launch& launch, const RowParams& params) {
  map_rows<Activate>(launch, params);
}
void add(const Launch& launch, const RowParams& params) {
  map_rows<Add>(launch, params);
}
void scale(const Launch& launch, const RowParams& params) {
  map_rows<Scale>(launch, params);
}
void narrow(const Launch& launch, const RowParams& params) {
  map_rows<Narrow>(launch, params);
}

void embed(const Launch& launch, const EmbedParams& params) {
  const dim3 grid(params.row_capacity, ceil_div(params.table.slabs, kWarps));
  with_codes(params.table.format.codes, [&](auto codes) {
    launch_kernel(launch, embed_kernel<codes.value>, grid, kThreads, 0, params);
  });
}

}  // namespace quern::cuda
