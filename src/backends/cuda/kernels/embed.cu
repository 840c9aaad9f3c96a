#include "backends/cuda/kernels/embed.h"

#include "backends/cuda/kernels/slab.cuh"
#include "base/row_reader.h"

namespace quern::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kLanesInRow = 4;

// Four lanes hold a row of a slab, so each four threads take one slab of one token. Reading the
// packed layout lets a tied output head share the table.
template <Codes C>
__global__ void embed_kernel(const __grid_constant__ EmbedParams params, uint64_t* stamp) {
  const Matrix& table = params.table;
  const unsigned part = (blockIdx.x * kThreads + threadIdx.x) / kLanesInRow;
  const int row = part / table.slabs;
  const int slab = part % table.slabs;
  if (row >= *params.rows.actual) return await_inputs(stamp);
  const int token = params.rows.token(row);
  const int entry = params.axis < 0 ? params.step.tokens[token]
                                    : params.step.coordinates[token * kAxes + params.axis];
  await_inputs(stamp);
  const int index = resolve_token(entry, params.previous_draws);

  float2 pairs[kSlabColumns / 8];
  SlabReader<C>::read_row(table.tile(0, index / kTileRows) + slab * table.format.slab_bytes,
                          table.format.scales, index % kTileRows, pairs);
#pragma unroll
  for (int i = 0; i < kSlabColumns / 8; ++i) {
    const int column = slab * kSlabColumns + i * 8 + 2 * fragment_pair();
    const int64_t at = int64_t{row} * table.columns + column;
    if (table.columns % 2 == 0) {
      if (column < table.columns) store2(params.output, at, pairs[i]);
    } else {
      if (column < table.columns) store(params.output, at, pairs[i].x);
      if (column + 1 < table.columns) store(params.output, at + 1, pairs[i].y);
    }
  }
}

// A thread for each run of 32 columns.
__global__ void unpack_kernel(const __grid_constant__ UnpackParams params, uint64_t* stamp) {
  const unsigned runs = ceil_div(params.width, kRun);
  const unsigned part = blockIdx.x * kThreads + threadIdx.x;
  const int64_t row = part / runs;
  const int first = part % runs * kRun;
  if (row >= *params.rows.actual) return await_inputs(stamp);

  const Encoding& encoding = params.encoding;
  const RowSize& size = params.row_size;
  const uint8_t* start = params.source + row * (size.codes + size.scales + size.offsets);
  const Row bytes{start, start + size.codes, start + size.codes + size.scales};
  float values[kRun];
  if (params.scheme.bits == 0) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      values[i] =
          read_float(encoding.type, start, min(first + i, params.width - 1)) * encoding.multiplier;
    }
  } else {
    uint8_t codes[kRun];
    read_codes(encoding, bytes, first / kRun, codes);
    const GroupScale groups[2] = {read_scale(encoding, bytes, first),
                                  read_scale(encoding, bytes, first + kRun / 2)};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const GroupScale& group = groups[i / (kRun / 2)];
      values[i] = group.scale * group.scale_step * code_value(params.scheme, codes[i]) +
                  group.offset * group.offset_step;
    }
  }
  await_inputs(stamp);
#pragma unroll
  for (int i = 0; i < kRun; i += 4) {
    const int64_t at = row * params.width + first + i;
    if (params.width % kRun == 0) {
      store4(params.output, at, {values[i], values[i + 1], values[i + 2], values[i + 3]});
      continue;
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (first + i + j < params.width) store(params.output, at + j, values[i + j]);
    }
  }
}

}  // namespace

void embed(const Launch& launch, const EmbedParams& params) {
  const int blocks = ceil_div(params.rows.capacity * params.table.slabs * kLanesInRow, kThreads);
  with_codes(params.table.format.codes, [&](auto codes) {
    launch_kernel(launch, embed_kernel<codes.value>, blocks, kThreads, 0, params);
  });
}

void unpack_rows(const Launch& launch, const UnpackParams& params) {
  const int blocks = ceil_div(params.rows.capacity * ceil_div(params.width, kRun), kThreads);
  launch_kernel(launch, unpack_kernel, blocks, kThreads, 0, params);
}

}  // namespace quern::cuda
