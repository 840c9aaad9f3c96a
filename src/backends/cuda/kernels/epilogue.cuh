// From a matrix product's sums to its outputs: bias, activation, residual.
#pragma once

#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {

/// Writes one pair of a tile's 16 outputs, in any row.
class PairWriter {
 public:
  QUERN_DEVICE PairWriter(const Epilogue& epilogue, int tile, int pair) : epilogue_(epilogue) {
    int index = 0;
    while (index + 1 < epilogue.destination_count &&
           tile >= epilogue.destinations[index + 1].first_tile)
      ++index;
    const Destination& destination = epilogue.destinations[index];
    output_ = destination.output;
    width_ = destination.width;
    column_ = ((tile - destination.first_tile) * (kTileRows / 2) + pair) * (epilogue.gated ? 1 : 2);
  }

  QUERN_DEVICE float2 residual(int row) const {
    float2 values = {};
    if (epilogue_.residual.data == nullptr) return values;
    if (column_ < width_) values.x = load(epilogue_.residual, index(row));
    if (!epilogue_.gated && column_ + 1 < width_)
      values.y = load(epilogue_.residual, index(row) + 1);
    return values;
  }

  /// `sums` include the bias.
  QUERN_DEVICE void write(int row, float2 sums, float2 residual) const {
    if (epilogue_.gated) sums.x = activate(epilogue_.activation, sums.x, sums.y);
    if (column_ < width_) store(output_, index(row), sums.x + residual.x);
    if (!epilogue_.gated && column_ + 1 < width_)
      store(output_, index(row) + 1, sums.y + residual.y);
  }

  /// Writes a lane's share of a tensor-core result, [8-row block][4], for `count` rows from
  /// `first`.
  template <int Blocks>
  QUERN_DEVICE void write_fragments(const float (&sums)[Blocks][4], float scale, float2 bias,
                                    int first, int count) const {
    if (column_ >= width_) return;
    // The lane's i-th row is `step(i)` rows after its first.
    first += 2 * fragment_pair();
    count -= 2 * fragment_pair();
    const auto step = [](int i) { return i / 2 * 8 + i % 2; };
    const auto sums_of = [&](int i) {
      return float2{sums[i / 2][i % 2] * scale + bias.x, sums[i / 2][2 + i % 2] * scale + bias.y};
    };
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
      for_each_row([&](int at, float2 pair) {
        narrow[at] = __float2bfloat16(activate(epilogue_.activation, pair.x, pair.y));
      });
    } else if (!output_.f32 && residual.data == nullptr && paired) {
      for_each_row([&](int at, float2 pair) {
        *reinterpret_cast<uint32_t*>(narrow + at) = pack(pair.x, pair.y);
      });
    } else if (output_.f32 && (residual.data == nullptr || residual.f32) && paired) {
      float* wide = static_cast<float*>(output_.data) + index(first);
      const float* before = static_cast<const float*>(residual.data) + index(first);
      constexpr int kLoadsAtOnce = Blocks < 16 ? 8 : 16;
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
        write(first + step(i), pairs[i], this->residual(first + step(i)));
    }
  }

 private:
  QUERN_DEVICE int64_t index(int row) const { return int64_t{row} * width_ + column_; }

  const Epilogue& epilogue_;
  Operand output_;
  int width_;
  int column_;
};

/// The rows that a GEMM's block `index` works on. It has none past the end of the batch.
QUERN_DEVICE RowBlock row_block(const GemmParams& params, int index, int block_rows) {
  if (params.blocks != nullptr) return params.blocks[index];
  return {0, index * block_rows, min(block_rows, *params.rows.actual - index * block_rows)};
}

/// Finishes a warp's tile of a GEMM.
template <int Blocks>
QUERN_DEVICE void write_tile(const GemmParams& params, const RowBlock& rows, int tile,
                             const float (&sums)[Blocks][4], float scale) {
  if (tile >= params.matrix.tiles) return;
  float2 bias = {};
  if (const float* biases = params.epilogue.bias) {
    bias = reinterpret_cast<const float2*>(biases + (rows.expert * params.matrix.tiles + tile) *
                                                        kTileRows)[fragment_row()];
  }
  PairWriter(params.epilogue, tile, fragment_row())
      .write_fragments(sums, scale, bias, rows.first, rows.count);
}

}  // namespace quern::cuda
