// From `large_gemm`'s sums to its outputs. A lane has four adjacent outputs of each tile, in each
// of two rows that are eight apart.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"

namespace quern::cuda {

/// Where a lane's outputs go.
struct LanePlace {
  int64_t start;  // of the job's first column, in the lane's first row
  int width;
  int columns;  // that exist, from there on
  int rows;     // likewise

  QUERN_DEVICE bool has(int half, int column) const { return 8 * half < rows && column < columns; }
  QUERN_DEVICE int64_t at(int half, int column) const { return start + 8 * half * width + column; }
};

/// A job's results in bf16. All blocks finish a job at the same time, so storing them at once would
/// stall the tensor cores. They wait in registers, and leave in pieces during the next job.
template <int Tiles>
class HeldOutput {
 public:
  QUERN_DEVICE explicit HeldOutput(bool gated) : gated_(gated) {}

  template <typename Get>
  QUERN_DEVICE void take(void* output, const LanePlace& place, Get get) {
    output_ = static_cast<Bf16*>(output);
    place_ = place;
    next_ = 0;
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) fours_[i % 2][i / 2] = pack(get(i / 2, i % 2));
  }

  /// A piece is four tiles of one row.
  QUERN_DEVICE void write_piece() {
    if (next_ == kPieces) return;
    uint2 fours[4] = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      if (piece != next_) continue;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (piece / 2 * 4 + i < Tiles) fours[i] = fours_[piece % 2][piece / 2 * 4 + i];
      }
    }
    const int half = next_ % 2;
    const int tile = next_++ / 2 * 4;
    if (gated_) return write_gated(half, tile, fours);
    write_pair(half, tile, fours[0], fours[1]);
    write_pair(half, tile + 2, fours[2], fours[3]);
  }

  QUERN_DEVICE void write_rest() {
#pragma unroll 1
    while (next_ < kPieces) write_piece();
  }

 private:
  static constexpr int kPieces = 2 * ceil_div(Tiles, 4);

  QUERN_DEVICE void write_eight(int half, int column, uint4 words) const {
    if (place_.has(half, column))
      *reinterpret_cast<uint4*>(output_ + place_.at(half, column)) = words;
  }

  // Neighbouring lanes swap, so that each has eight outputs of one of two tiles.
  QUERN_DEVICE void write_pair(int half, int tile, uint2 first, uint2 second) const {
    const int odd = fragment_pair() % 2;
    const uint2 got = {__shfl_xor_sync(kAllLanes, odd ? first.x : second.x, 1),
                       __shfl_xor_sync(kAllLanes, odd ? first.y : second.y, 1)};
    write_eight(
        half, (tile + odd) * kTileRows + fragment_pair() / 2 * 8,
        odd ? uint4{got.x, got.y, second.x, second.y} : uint4{first.x, first.y, got.x, got.y});
  }

  QUERN_DEVICE void write_gated(int half, int tile, const uint2 (&fours)[4]) const {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 x = widen(fours[i]);
      words[i] = pack(silu(x.x) * x.y, silu(x.z) * x.w);
    }
    write_eight(half, (tile + fragment_pair()) * 8, transpose_in_row(words));
  }

  bool gated_;
  int next_ = kPieces;
  Bf16* output_ = nullptr;
  LanePlace place_ = {};
  uint2 fours_[2][Tiles] = {};
};

/// `sums` has the even outputs of all tiles, and then the odd ones.
template <int Tiles>
class LaneSums {
 public:
  QUERN_DEVICE LaneSums(const LargeGemmParams& params, float (&sums)[2 * Tiles][4], int first_tile,
                        int line, int row)
      : params_(params),
        sums_(sums),
        first_tile_(first_tile),
        first_row_(int64_t{line} * params.windows.raster.width + row) {
    const Destination& destination = destination_of(params.epilogue, first_tile);
    const int tile_width = params.epilogue.gated ? kTileRows / 2 : kTileRows;
    const int column = (first_tile - destination.first_tile) * tile_width;
    output_ = destination.output;
    place_ = {first_row_ * destination.width + column, destination.width,
              min(destination.width - column, Tiles * tile_width),
              line < params.windows.raster.height ? params.rows.count() - row : 0};
  }

  QUERN_DEVICE void undo_scales() {
    float of_rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      of_rows[half] = place_.has(half, 0) ? params_.input_scales[first_row_ + 8 * half] : 0;
    change_by(params_.matrix.row_scales,
              [&](float4 sums, float4 scales, int half) { return sums * scales * of_rows[half]; });
  }

  /// Adds any bias and residual. Stores f32 outputs, and hands others to `held`.
  QUERN_DEVICE void finish(HeldOutput<Tiles>& held) {
    const Epilogue& epilogue = params_.epilogue;
    if (epilogue.bias != nullptr)
      change_by(epilogue.bias, [](float4 sums, float4 bias, int) { return sums + bias; });
    if (epilogue.residual.data != nullptr)
      epilogue.residual.f32 ? add_residual(true) : add_residual(false);
    if (!output_.f32)
      return held.take(output_.data, place_, [&](int tile, int half) { return get(tile, half); });
    for_each_four([&](int tile, int half, int64_t at, bool present) {
      if (present) store4({output_.data, true}, at, get(tile, half));
    });
  }

 private:
  QUERN_DEVICE float4 get(int tile, int half) const {
    const float* even = sums_[tile] + 2 * half;
    const float* odd = sums_[Tiles + tile] + 2 * half;
    return {even[0], odd[0], even[1], odd[1]};
  }
  QUERN_DEVICE void set(int tile, int half, float4 values) {
    float* even = sums_[tile] + 2 * half;
    float* odd = sums_[Tiles + tile] + 2 * half;
    even[0] = values.x;
    odd[0] = values.y;
    even[1] = values.z;
    odd[1] = values.w;
  }

  // `vector` has a number for each of the matrix's rows.
  template <typename Change>
  QUERN_DEVICE void change_by(const float* vector, Change change) {
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      const int index = min(first_tile_ + tile, params_.matrix.tiles - 1) * 4 + fragment_pair();
      const float4 numbers = __ldg(reinterpret_cast<const float4*>(vector) + index);
#pragma unroll
      for (int half = 0; half < 2; ++half) set(tile, half, change(get(tile, half), numbers, half));
    }
  }

  template <typename Use>
  QUERN_DEVICE void for_each_four(Use use) {
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const int column = i / 2 * kTileRows + 4 * fragment_pair();
      use(i / 2, i % 2, place_.at(i % 2, column), place_.has(i % 2, column));
    }
  }

  QUERN_DEVICE void add_residual(bool f32) {
    for_each_four([&](int tile, int half, int64_t at, bool present) {
      // Without a branch, the loads overlap.
      set(tile, half,
          get(tile, half) + load4({params_.epilogue.residual.data, f32}, present ? at : 0));
    });
  }

  const LargeGemmParams& params_;
  float (&sums_)[2 * Tiles][4];
  int first_tile_;
  int64_t first_row_;
  Operand output_;
  LanePlace place_;
};

}  // namespace quern::cuda
