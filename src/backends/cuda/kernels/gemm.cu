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

constexpr int kRowsAtOnce = kThreads / 8;

// These two have the block copy one slab of inputs after another; a thread takes eight columns of
// every sixteenth row. Rows past the count keep stale bytes, which reach only sums that are never
// stored.
class PlainRows {
 public:
  QUERN_DEVICE PlainRows(const GemmParams& params, const RowBlock& rows)
      : width_(params.matrix.columns),
        count_(rows.count),
        first_(static_cast<const Bf16*>(params.input) +
               int64_t{rows.first + threadIdx.x / 8} * width_) {}

  QUERN_DEVICE void request(uint8_t* shared, int column) const {
    const bool present = column < width_;
    uint32_t target = shared_address(shared);
    const Bf16* source = first_ + (present ? column : 0);
#pragma unroll 1
    for (int row = threadIdx.x / 8; row < count_; row += kRowsAtOnce) {
      copy_async(target, source, present);
      target += kRowsAtOnce * kInputRowBytes;
      source += kRowsAtOnce * width_;
    }
  }

 private:
  int width_;
  int count_;
  const Bf16* first_;
};

class WindowRows {
 public:
  QUERN_DEVICE WindowRows(const GemmParams& params, const RowBlock& rows)
      : windows_(params.windows), input_(static_cast<const Bf16*>(params.input)) {
    const int width = windows_.raster.width / windows_.stride;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int pixel = rows.first + threadIdx.x / 8 + i * kRowsAtOnce;
      corners_[i] = {pixel % width * windows_.stride - windows_.before(),
                     pixel / width * windows_.stride - windows_.before()};
    }
  }

  QUERN_DEVICE void request(uint8_t* shared, int column) const {
    const auto target = [&](int row) { return shared + row * kRowsAtOnce * kInputRowBytes; };
    if (windows_.channels % 8 == 0) {
      return for_each_row(column, [&](int row, const Bf16* source) {
        copy_async(shared_address(target(row)), source != nullptr ? source : input_,
                   source != nullptr);
      });
    }
#pragma unroll 1
    for (int i = 0; i < 8; ++i) {
      for_each_row(column + i, [&](int row, const Bf16* source) {
        reinterpret_cast<Bf16*>(target(row))[i] = source != nullptr ? *source : Bf16{};
      });
    }
  }

 private:
  static constexpr int kRows = kGemmRows / kRowsAtOnce;

  // Gives `use` each row's number in that column; null stands for zero.
  template <typename Use>
  QUERN_DEVICE void for_each_row(unsigned column, Use use) const {
    const auto [height, width] = windows_.raster;
    const unsigned tap = column / windows_.channels;
    const Bf16* channel = input_ + (column - tap * windows_.channels);
    const bool present = tap < windows_.taps * windows_.taps;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const unsigned x = corners_[i].x + tap % 3;
      const unsigned y = corners_[i].y + tap / 3;
      const bool inside = present && x < width && y < height;
      use(i, inside ? channel + int64_t{y * width + x} * windows_.channels : nullptr);
    }
  }

  const Windows& windows_;
  const Bf16* input_;
  int2 corners_[kRows];
};

// A stage is one slab of inputs, then one slab of each tile.
template <Codes C, typename Inputs>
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
        column_(first_slab * kSlabColumns + threadIdx.x % 8 * 8),
        inputs_(params, rows) {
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

  QUERN_DEVICE void request_inputs(int stage) {
    inputs_.request(
        shared_ + stage * stage_bytes_ + swizzled(threadIdx.x / 8, threadIdx.x % 8, kInputRowBytes),
        column_);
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
  Inputs inputs_;
  const uint8_t* weights_[kWarpTiles];
};

// The grid's first axis counts groups of tiles within row blocks, and its second splits.
template <Codes C, typename Inputs>
__global__ __launch_bounds__(kThreads, term_count(C) == 1 ? 3 : 2) void gemm_kernel(
    const __grid_constant__ GemmParams params, uint64_t* stamp) {
  extern __shared__ __align__(128) uint8_t shared[];
  constexpr int kStages = stage_count(C);
  // The kernel before may be the one that lists the row blocks.
  const bool routed = params.blocks != nullptr;
  if (routed) await_inputs(stamp);
  const unsigned groups = ceil_div(params.matrix.tiles, kGemmTiles);
  const GemmPart part = gemm_part(params, blockIdx.x / groups, blockIdx.y);
  const RowBlock& rows = part.rows;
  if (rows.count <= 0) return await_inputs(routed ? nullptr : stamp);

  const int first_tile = blockIdx.x % groups * kGemmTiles + warp_index() * kWarpTiles;
  const bool has_tiles = first_tile < params.matrix.tiles;
  const int first_slab = params.matrix.slabs * blockIdx.y / params.splits;
  const int slabs = params.matrix.slabs * (blockIdx.y + 1) / params.splits - first_slab;
  Pipeline<C, Inputs> pipeline(params, rows, first_tile, first_slab, shared);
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

template <Codes C, typename Inputs>
void launch_gemm(const Launch& launch, const GemmParams& params) {
  const int shared_bytes =
      stage_count(C) * (kInputBytes + kGemmTiles * params.matrix.format.slab_bytes);
  const dim3 grid(ceil_div(params.matrix.tiles, kGemmTiles) * params.block_capacity, params.splits);
  launch_kernel(launch, gemm_kernel<C, Inputs>, grid, kThreads, shared_bytes, params);
}

}  // namespace

void gemm(const Launch& launch, const GemmParams& params) {
  with_codes(params.matrix.format.codes,
             [&](auto codes) { launch_gemm<codes.value, PlainRows>(launch, params); });
}

void filter(const Launch& launch, const GemmParams& params) {
  with_codes(params.matrix.format.codes, [&](auto codes) {
    if constexpr (code_bits(codes.value) >= 16)
      launch_gemm<codes.value, WindowRows>(launch, params);
  });
}

}  // namespace quern::cuda
