// From a matrix product's sums to its outputs: bias, activation, residual.
#pragma once

#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {

QUERN_DEVICE const Destination& destination_of(const Epilogue& epilogue, int tile) {
  int index = 0;
  while (index + 1 < epilogue.destination_count &&
         tile >= epilogue.destinations[index + 1].first_tile)
    ++index;
  return epilogue.destinations[index];
}

QUERN_DEVICE float activated(const Epilogue& epilogue, float2 gate_and_up) {
  return clamp(activate(epilogue.activation, gate_and_up.x, gate_and_up.y),
               epilogue.activated_bounds);
}

/// Writes one pair of a tile's 16 outputs, in any row.
class PairWriter {
 public:
  QUERN_DEVICE PairWriter(const Epilogue& epilogue, int tile, int pair) : epilogue_(epilogue) {
    const Destination& destination = destination_of(epilogue, tile);
    output_ = destination.output;
    width_ = destination.width;
    bounds_ = &destination.bounds;
    column_ = ((tile - destination.first_tile) * (kTileRows / 2) + pair) * (epilogue.gated ? 1 : 2);
  }

  /// The residual or the up halves.
  QUERN_DEVICE float2 operands(int row) const {
    const bool gates = epilogue_.up.data != nullptr;
    const Operand& operand = gates ? epilogue_.up : epilogue_.residual;
    const int64_t at =
        gates ? int64_t{row} * epilogue_.up_width + epilogue_.up_column + column_ : index(row);
    float2 values = {};
    if (operand.data == nullptr) return values;
    if (column_ < width_) values.x = load(operand, at);
    if (!epilogue_.gated && column_ + 1 < width_) values.y = load(operand, at + 1);
    return values;
  }

  /// `sums` include the bias.
  QUERN_DEVICE void write(int row, float2 sums, float2 operands) const {
    const Glu& activation = epilogue_.activation;
    if (epilogue_.bounded) sums = clamped(sums);
    if (epilogue_.gated) sums.x = activated(epilogue_, sums);
    sums = epilogue_.up.data != nullptr ? float2{activate(activation, sums.x, operands.x),
                                                 activate(activation, sums.y, operands.y)}
                                        : sums + operands;
    if (column_ < width_) store(output_, index(row), sums.x);
    if (!epilogue_.gated && column_ + 1 < width_) store(output_, index(row) + 1, sums.y);
  }

  /// Writes a lane's share of a tensor-core result, [8-row block][4], for `count` rows from
  /// `first`.
  template <int Blocks>
  QUERN_DEVICE void write_fragments(float (&sums)[Blocks][4], float scale, float2 bias, int first,
                                    int count) const {
    if (column_ >= width_) return;
    // The lane's i-th row is `step(i)` rows after its first.
    first += 2 * fragment_pair();
    count -= 2 * fragment_pair();
    const auto step = [](int i) { return i / 2 * 8 + i % 2; };
    const auto sums_of = [&](int i) { return float2{sums[i / 2][i % 2], sums[i / 2][2 + i % 2]}; };
    const auto change_sums = [&](auto change) {
#pragma unroll
      for (int i = 0; i < 2 * Blocks; ++i) {
        const float2 pair = change(sums_of(i));
        sums[i / 2][i % 2] = pair.x;
        sums[i / 2][2 + i % 2] = pair.y;
      }
    };
    change_sums([&](float2 pair) { return pair * scale + bias; });
    if (epilogue_.bounded) change_sums([&](float2 pair) { return clamped(pair); });
    const auto for_each_row = [&](auto write_row) {
#pragma unroll
      for (int i = 0; i < 2 * Blocks; ++i) {
        if (step(i) < count) write_row(step(i) * width_, sums_of(i));
      }
    };

    const Operand& residual = epilogue_.residual;
    const bool paired = !epilogue_.gated && width_ % 2 == 0;
    Bf16* narrow = static_cast<Bf16*>(output_.data) + index(first);
    if (!output_.f32 && residual.data == nullptr && epilogue_.gated) {
      for_each_row(
          [&](int at, float2 pair) { narrow[at] = __float2bfloat16(activated(epilogue_, pair)); });
    } else if (!output_.f32 && residual.data == nullptr && paired) {
      for_each_row([&](int at, float2 pair) {
        *reinterpret_cast<uint32_t*>(narrow + at) = pack(pair.x, pair.y);
      });
    } else if (output_.f32 && (residual.data == nullptr || residual.f32) && paired) {
      float* wide = static_cast<float*>(output_.data) + index(first);
      const float* before = static_cast<const float*>(residual.data) + index(first);
      constexpr int kLoadsAtOnce = Blocks < 8 ? 2 * Blocks : 16;
#pragma unroll
      for (int start = 0; start < 2 * Blocks; start += kLoadsAtOnce) {
        float2 added[kLoadsAtOnce] = {};
#pragma unroll
        for (int i = start; i < start + kLoadsAtOnce; ++i) {
          if (residual.data != nullptr && step(i) < count)
            added[i - start] = *reinterpret_cast<const float2*>(before + step(i) * width_);
        }
#pragma unroll
        for (int i = start; i < start + kLoadsAtOnce; ++i) {
          const float2 total = {sums_of(i).x + added[i - start].x,
                                sums_of(i).y + added[i - start].y};
          if (step(i) < count) *reinterpret_cast<float2*>(wide + step(i) * width_) = total;
        }
      }
    } else {  // rare shapes: a rolled loop over a copy keeps the code short
      float2 pairs[2 * Blocks];
#pragma unroll
      for (int i = 0; i < 2 * Blocks; ++i) pairs[i] = sums_of(i);
#pragma unroll 1
      for (int i = 0; i < 2 * Blocks && step(i) < count; ++i)
        write(first + step(i), pairs[i], operands(first + step(i)));
    }
  }

 private:
  QUERN_DEVICE int64_t index(int row) const { return int64_t{row} * width_ + column_; }
  QUERN_DEVICE float2 clamped(float2 sums) const {
    return {clamp(sums.x, *bounds_),
            clamp(sums.y, epilogue_.gated ? epilogue_.up_bounds : *bounds_)};
  }

  const Epilogue& epilogue_;
  const Bounds* bounds_;
  Operand output_;
  int width_;
  int column_;
};

QUERN_DEVICE float2 bias_of(const Matrix& matrix, const Epilogue& epilogue, int expert, int tile,
                            int pair) {
  const auto* pairs = reinterpret_cast<const float2*>(epilogue.bias);
  return pairs == nullptr ? float2{}
                          : pairs[(expert * matrix.tiles + tile) * (kTileRows / 2) + pair];
}

/// One split of one row block of a GEMM. Past the end of the batch it has no rows.
struct GemmPart {
  RowBlock rows;
  int block;
  int split;
};

QUERN_DEVICE GemmPart gemm_part(const GemmParams& params, int block, int split) {
  if (params.blocks != nullptr) return {params.blocks[block], block, split};
  const int first = block * params.block_rows;
  return {{0, first, min(params.block_rows, params.rows.count() - first)}, block, split};
}

/// Partial sums are [row block][tile][eight rows][split][lane].
QUERN_DEVICE float4* partial_sums(const GemmParams& params, const GemmPart& part, int tile,
                                  int eight) {
  const int index = (part.block * params.matrix.tiles + tile) * (params.block_rows / 8) + eight;
  return static_cast<float4*>(params.partial_sums) + (index * params.splits + part.split) * kWarp +
         lane_index();
}

/// Finishes a warp's tile of a GEMM, or leaves it for `sum_splits`.
template <int Blocks>
QUERN_DEVICE void write_tile(const GemmParams& params, const GemmPart& part, int tile,
                             float (&sums)[Blocks][4], float scale) {
  if (tile >= params.matrix.tiles) return;
  const RowBlock& rows = part.rows;
  if (params.splits == 1) {
    const float2 bias = bias_of(params.matrix, params.epilogue, rows.expert, tile, fragment_row());
    return PairWriter(params.epilogue, tile, fragment_row())
        .write_fragments(sums, scale, bias, rows.first, rows.count);
  }
#pragma unroll
  for (int eight = 0; eight < Blocks; ++eight) {
    const float (&sum)[4] = sums[eight];
    if (eight * 8 < rows.count)
      *partial_sums(params, part, tile, eight) = {sum[0], sum[1], sum[2], sum[3]};
  }
}

}  // namespace quern::cuda
