// A wide job's results, handed over in shared memory. Three otherwise idle warps activate and store
// them while the others already multiply the next job.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"

namespace quern::cuda {

/// bf16 [rows][tiles][16], swizzled.
template <int ConsumerWarps, int Rows>
class StagedOutput {
 public:
  static constexpr int kTiles = hopper_gemm_tiles(Rows);
  static constexpr int kRowBytes = kTiles * kTileRows * 2;
  static constexpr int kBytes = Rows * kRowBytes;
  static constexpr int kStoringWarps = 3;

  QUERN_DEVICE StagedOutput(const GemmParams& params, uint8_t* shared)
      : params_(params), shared_(shared) {}

  // The multiplying warps call `begin`, `put` for each of their tiles, and `end`.

  QUERN_DEVICE void begin() const { synchronize(kEmpty, kThreads); }
  QUERN_DEVICE void end() const { arrive(kFull, kThreads); }

  QUERN_DEVICE void put(int tile, float (&sums)[Rows / 8][4], float scale, float2 bias) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint8_t* first =
          shared_ + swizzled(2 * fragment_pair() + half, 2 * tile + fragment_row() / 4, kRowBytes) +
          fragment_row() % 4 * 4;
#pragma unroll
      for (int block = 0; block < Rows / 8; ++block) {
        *reinterpret_cast<uint32_t*>(first + block * 8 * kRowBytes) =
            pack(sums[block][half] * scale + bias.x, sums[block][2 + half] * scale + bias.y);
      }
    }
  }

  /// The storing warps call this once for each job. A lane keeps to eight columns of the output.
  QUERN_DEVICE void store(const RowBlock& rows, int first_tile, int warp) const {
    const Epilogue& epilogue = params_.epilogue;
    const int chunk = (epilogue.gated ? 2 * lane_index() : lane_index()) % (2 * kTiles);
    const int tile = first_tile + chunk / 2;
    const Destination& destination = destination_of(epilogue, tile);
    const int column =
        (tile - destination.first_tile) * (epilogue.gated ? 8 : kTileRows) + chunk % 2 * 8;
    const int count = column < destination.width ? rows.count : 0;
    Bf16* output = static_cast<Bf16*>(destination.output.data) +
                   int64_t{rows.first} * destination.width + column;
    const auto staged = [&](int row, int at) {
      return *reinterpret_cast<const uint4*>(shared_ + swizzled(row, at, kRowBytes));
    };
    const auto target = [&](int row) {
      return reinterpret_cast<uint4*>(output + row * destination.width);
    };

    const int thread = warp * kWarp + lane_index();
    arrive(kEmpty, kThreads);
    synchronize(kFull, kThreads);
    if (epilogue.gated) {
      const Activation activated(epilogue);
#pragma unroll 2
      for (int row = thread / kTiles; row < count; row += kStoringWarps * kWarp / kTiles) {
        const uint4 low = staged(row, chunk);
        const uint4 high = staged(row, chunk + 1);
        *target(row) = {activated(low.x, low.y), activated(low.z, low.w), activated(high.x, high.y),
                        activated(high.z, high.w)};
      }
    } else {
      const uint32_t low = pack(destination.bounds.low, destination.bounds.low);
      const uint32_t high = pack(destination.bounds.high, destination.bounds.high);
#pragma unroll 4
      for (int row = thread / (2 * kTiles); row < count;
           row += kStoringWarps * kWarp / (2 * kTiles)) {
        const uint4 x = staged(row, chunk);
        *target(row) = {clamp_pair(x.x, low, high), clamp_pair(x.y, low, high),
                        clamp_pair(x.z, low, high), clamp_pair(x.w, low, high)};
      }
    }
    __syncwarp();
  }

 private:
  static constexpr int kThreads = (ConsumerWarps + kStoringWarps) * kWarp;
  static constexpr int kEmpty = 1;
  static constexpr int kFull = 2;

  // The epilogue's activation, with everything that can be worked out beforehand. Gate and up share
  // a word, so one pair of instructions applies both their bounds and the activation's limit.
  class Activation {
   public:
    QUERN_DEVICE explicit Activation(const Epilogue& epilogue) {
      const Glu& glu = epilogue.activation;
      const Bounds& gate = epilogue.destinations[0].bounds;
      const Bounds up_limits{-glu.limit, glu.limit};
      low_ = pack(fminf(gate.low, glu.limit), clamp(epilogue.up_bounds.low, up_limits));
      high_ = pack(fminf(gate.high, glu.limit), clamp(epilogue.up_bounds.high, up_limits));
      result_low_ = pack(epilogue.activated_bounds.low, epilogue.activated_bounds.low);
      result_high_ = pack(epilogue.activated_bounds.high, epilogue.activated_bounds.high);
      linear_ = -kLog2E * glu.sharpness;
      cubic_ = linear_ * glu.cubic;
      up_offset_ = glu.up_offset;
    }

    QUERN_DEVICE uint32_t operator()(uint32_t first, uint32_t second) const {
      return clamp_pair(pack(of(first), of(second)), result_low_, result_high_);
    }

   private:
    QUERN_DEVICE float of(uint32_t word) const {
      const auto [gate, up] = widen(clamp_pair(word, low_, high_));
      return gate * (up + up_offset_) *
             fast_reciprocal(1 + fast_exp2(gate * (linear_ + cubic_ * gate * gate)));
    }

    uint32_t low_;
    uint32_t high_;
    uint32_t result_low_;
    uint32_t result_high_;
    float linear_;
    float cubic_;
    float up_offset_;
  };

  const GemmParams& params_;
  uint8_t* shared_;
};

}  // namespace quern::cuda
