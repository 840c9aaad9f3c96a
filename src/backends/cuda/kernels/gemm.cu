// The matrix product for every GPU. A block multiplies 128 weight rows, which are the tensor cores'
// 16-row operand, by up to 64 activation rows in steps of eight, so that an expert with few rows
// costs little more than reading its weights.

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/slab.cuh"

namespace quern::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpTiles = kGemmTiles / kWarps;
constexpr int kRowSteps = kGemmRows / 8;
constexpr int kInputRowBytes = kSlabColumns * 2;
constexpr int kInputBytes = kGemmRows * kInputRowBytes;

QUERN_SHARED constexpr int stage_count(Codes codes) {
  return codes == Codes::f32 ? 2 : 4;
}

using Sums = float[kWarpTiles][kRowSteps][4];

// Has a warp start copying one slab to shared memory. Both addresses include 16 bytes a lane.
template <Codes C>
QUERN_DEVICE void copy_slab_async(uint32_t shared, const uint8_t* global, int slab_bytes) {
  constexpr int kStride = kWarp * 16;
  constexpr int kMostScaleBytes = code_bits(C) >= 16 ? 0 : 256;
#pragma unroll
  for (int offset = 0; offset < slab_code_bytes(C) + kMostScaleBytes; offset += kStride) {
    if (offset + kStride <= slab_code_bytes(C) || offset + lane_index() * 16 < slab_bytes) {
      copy_async(shared + offset, global + offset);
    }
  }
}

// A stage is one slab of inputs, then one slab of each tile.
template <Codes C>
class Pipeline {
 public:
  QUERN_DEVICE Pipeline(const GemmParams& params, const RowBlock& rows, int first_tile,
                        int first_slab, uint8_t* shared)
      : matrix_(params.matrix),
        shared_(shared),
        slab_bytes_(slab_bytes_of<C>(matrix_.format)),
        stage_bytes_(kInputBytes + kGemmTiles * slab_bytes_),
        weights_offset_(kInputBytes + warp_index() * kWarpTiles * slab_bytes_),
        row_count_(rows.count),
        column_(first_slab * kSlabColumns + threadIdx.x % 8 * 8) {
    inputs_ = static_cast<const Bf16*>(params.input) +
              int64_t{rows.first + threadIdx.x / 8} * matrix_.columns;
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      weights_[i] = matrix_.tile(rows.expert, min(first_tile + i, matrix_.tiles - 1)) +
                    first_slab * slab_bytes_ + lane_index() * 16;
    }
  }

  QUERN_DEVICE void request_weights(int stage) {
    const uint32_t target =
        shared_address(shared_) + stage * stage_bytes_ + weights_offset_ + lane_index() * 16;
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      copy_slab_async<C>(target + i * slab_bytes_, weights_[i], slab_bytes_);
      weights_[i] += slab_bytes_;
    }
  }

  // Rows past the count keep stale bytes, which reach only sums that are never stored.
  QUERN_DEVICE void request_inputs(int stage) {
    constexpr int kRowsAtOnce = kThreads / 8;
    const bool present = column_ < matrix_.columns;
    uint32_t target = shared_address(shared_) + stage * stage_bytes_ +
                      swizzled(threadIdx.x / 8, threadIdx.x % 8, kInputRowBytes);
    const Bf16* source = inputs_ + (present ? column_ : 0);
#pragma unroll 1
    for (int row = threadIdx.x / 8; row < row_count_; row += kRowsAtOnce) {
      copy_async(target, source, present);
      target += kRowsAtOnce * kInputRowBytes;
      source += kRowsAtOnce * matrix_.columns;
    }
    column_ += kSlabColumns;
  }

  QUERN_DEVICE void multiply(int stage, Sums& sums) const {
    const uint8_t* start = shared_ + stage * stage_bytes_;
    Fragment<C> weights[kWarpTiles][kSlabSteps];
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      const SlabReader<C> reader(start + weights_offset_ + i * slab_bytes_, matrix_.format.scales);
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) reader.unpack(step, weights[i][step]);
    }
#pragma unroll
    for (int eight = 0; eight < kRowSteps; ++eight) {
      if (eight > 0 && eight * 8 >= row_count_) break;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t x[4];
        load_matrices(x,
                      shared_address(start) + eight * 8 * kInputRowBytes +
                          swizzled(lane_index() % 8, half * 4 + lane_index() / 8, kInputRowBytes));
#pragma unroll
        for (int step = 0; step < 2; ++step) {
#pragma unroll
          for (int i = 0; i < kWarpTiles; ++i)
            mma(sums[i][eight], weights[i][2 * half + step], x[2 * step], x[2 * step + 1]);
        }
      }
    }
  }

 private:
  const Matrix& matrix_;
  uint8_t* shared_;
  int slab_bytes_;
  int stage_bytes_;
  int weights_offset_;
  int row_count_;
  int column_;
  const Bf16* inputs_;
  const uint8_t* weights_[kWarpTiles];
};

template <Codes C>
__global__ __launch_bounds__(kThreads, term_count(C) == 1 ? 3 : 2) void gemm_kernel(
    const __grid_constant__ GemmParams params, uint64_t* stamp) {
  extern __shared__ __align__(128) uint8_t shared[];
  constexpr int kStages = stage_count(C);
  // The kernel before may be the one that lists the row blocks.
  const bool routed = params.blocks != nullptr;
  if (routed) await_inputs(stamp);
  const GemmPart part = gemm_part(params, blockIdx.y, blockIdx.z);
  const RowBlock& rows = part.rows;
  if (rows.count <= 0) return await_inputs(routed ? nullptr : stamp);

  const int first_tile = blockIdx.x * kGemmTiles + warp_index() * kWarpTiles;
  const bool has_tiles = first_tile < params.matrix.tiles;
  const int first_slab = params.matrix.slabs * blockIdx.z / params.splits;
  const int slabs = params.matrix.slabs * (blockIdx.z + 1) / params.splits - first_slab;
  Pipeline<C> pipeline(params, rows, first_tile, first_slab, shared);
  for (int stage = 0; has_tiles && stage < min(kStages - 1, slabs); ++stage)
    pipeline.request_weights(stage);
  if (!routed) await_inputs(stamp);
  for (int stage = 0; stage < kStages - 1; ++stage) {
    if (stage < slabs) pipeline.request_inputs(stage);
    commit_copies();
  }

  Sums sums = {};
  for (unsigned slab = 0; slab < slabs; ++slab) {
    await_copies<kStages - 2>();
    __syncthreads();
    if (const unsigned ahead = slab + kStages - 1; ahead < slabs) {
      if (has_tiles) pipeline.request_weights(ahead % kStages);
      pipeline.request_inputs(ahead % kStages);
    }
    commit_copies();
    if (has_tiles) pipeline.multiply(slab % kStages, sums);
  }

#pragma unroll
  for (int i = 0; i < kWarpTiles; ++i)
    write_tile(params, part, first_tile + i, sums[i], kSumScale<C>);
}

}  // namespace

void gemm(const Launch& launch, const GemmParams& params) {
  const Format& format = params.matrix.format;
  const int shared_bytes =
      stage_count(format.codes) * (kInputBytes + kGemmTiles * format.slab_bytes);
  const dim3 grid(ceil_div(params.matrix.tiles, kGemmTiles), params.block_capacity, params.splits);
  with_codes(format.codes, [&](auto codes) {
    launch_kernel(launch, gemm_kernel<codes.value>, grid, kThreads, shared_bytes, params);
  });
}

}  // namespace quern::cuda
