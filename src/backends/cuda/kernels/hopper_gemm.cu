// The matrix product on Hopper. Weights are unpacked in registers and are wgmma's 64-row operand;
// activations come from shared memory. Each block stays for the whole launch, and takes jobs of 256
// weight rows by 16, 64 or 128 activation rows: that way round because packed weights are the
// cheaper of the two to fetch from L2. One warp feeds the copy engine and two warpgroups multiply.
#include <algorithm>

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/hopper.cuh"

#include "backends/cuda/kernels/slab.cuh"

namespace quern::cuda {
namespace {

constexpr int kConsumerWarps = 8;
constexpr int kWarpTiles = kHopperGemmTiles / kConsumerWarps;
constexpr int kInputRowBytes = kSlabColumns * 2;

template <Codes C, int Rows>
struct Shape {
  // The widest sums need registers from a whole idle warpgroup.
  static constexpr bool kWide = Rows == kWideGemmRows;
  static constexpr int kThreads = kConsumerWarps * kWarp + (kWide ? kWarpgroup : kWarp);
  // Narrow jobs are bound by unpacking, so they get more warps and fewer barriers.
  static constexpr int kResidentBlocks = Rows == kNarrowGemmRows ? 3 : 1;
  static constexpr int kStageSlabs = Rows == kNarrowGemmRows && code_bits(C) <= 4 ? 2 : 1;
  static constexpr int kSlabInputBytes = Rows * kInputRowBytes;
  static constexpr int kInputBytes = kStageSlabs * kSlabInputBytes;
};

struct KernelParams {
  CUtensorMap inputs;
  CUtensorMap weights;
  GemmParams gemm;

  int stages;
  int stage_bytes;  // the inputs, then the slabs of each tile
};

struct Job {
  GemmPart part;
  int first_tile;
  int first_slab;
  int end_slab;
};

// Jobs that run at the same time share their rows. The columns rotate from one row block to the
// next, so that the short last job does not always fall to the same multiprocessors.
template <int StageSlabs, typename Work>
QUERN_DEVICE void for_each_job(const GemmParams& params, Work work) {
  const unsigned columns = ceil_div(params.matrix.tiles, kHopperGemmTiles);
  const unsigned stages = ceil_div(params.matrix.slabs, StageSlabs);
  for (unsigned job = blockIdx.x; job < columns * params.splits * params.block_capacity;
       job += gridDim.x) {
    const unsigned line = job / columns;
    const GemmPart part = gemm_part(params, line / params.splits, line % params.splits);
    if (part.rows.count <= 0) return;
    const auto slab_of = [&](int split) {
      return static_cast<int>(stages * split / params.splits) * StageSlabs;
    };
    work(Job{part, static_cast<int>((job + line) % columns) * kHopperGemmTiles, slab_of(part.split),
             slab_of(part.split + 1)});
  }
}

// Slabs past the end of the matrix arrive as zeros.
template <typename S>
QUERN_DEVICE void produce(const KernelParams& params, StageBarriers& barriers, uint32_t shared) {
  const Matrix& matrix = params.gemm.matrix;
  const int bytes = S::kInputBytes + S::kStageSlabs * kHopperGemmTiles * matrix.format.slab_bytes;
  StageBarriers::Cursor at;
  for_each_job<S::kStageSlabs>(params.gemm, [&](const Job& job) {
    const RowBlock& rows = job.part.rows;
    for (int slab = job.first_slab; slab < job.end_slab;
         slab += S::kStageSlabs, at.advance(params.stages)) {
      const uint32_t stage = shared + at.stage * params.stage_bytes;
      barriers.await_free(at);
      const uint32_t barrier = barriers.expect(at.stage, bytes);
      copy_box(stage + S::kInputBytes, params.weights, rows.expert * matrix.tiles + job.first_tile,
               slab * matrix.format.slab_bytes, barrier);
#pragma unroll
      for (int i = 0; i < S::kStageSlabs; ++i) {
        copy_box(stage + i * S::kSlabInputBytes, params.inputs, rows.first,
                 (slab + i) * kInputRowBytes, barrier);
      }
    }
  });
}

// A warp's tiles are eight apart, so a job with half the tiles takes half the time. While the
// tensor cores work on one of a warp's tiles, it unpacks the other, unless the rows are so few
// that the registers are better spent on more warps.
template <Codes C, int Rows, int Tiles>
QUERN_DEVICE void consume(const KernelParams& params, const Job& job, StageBarriers& barriers,
                          StageBarriers::Cursor& at, const uint8_t* shared, int warp) {
  using S = Shape<C, Rows>;
  const Format& format = params.gemm.matrix.format;
  const int slab_bytes = slab_bytes_of<C>(format);
  float sums[Tiles][Rows / 8][4] = {};
  int previous_stage = -1;
#pragma unroll 1
  for (int slab = job.first_slab; slab < job.end_slab; slab += S::kStageSlabs) {
    barriers.await_filled(at);
    const uint8_t* stage = shared + at.stage * params.stage_bytes;
    const uint64_t inputs = tile_descriptor(shared_address(stage));
#pragma unroll
    for (int i = 0; i < S::kStageSlabs * Tiles; ++i) {
      const int tile = i % Tiles * kConsumerWarps + warp;
      const SlabReader<C> reader(
          stage + S::kInputBytes + (tile * S::kStageSlabs + i / Tiles) * slab_bytes, format.scales);
      Fragment<C> weights[kSlabSteps];
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        reader.unpack(step, weights[step]);
        pin(weights[step]);
      }
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        wgmma(sums[i % Tiles], weights[step][0],
              advanced(inputs, i / Tiles * S::kSlabInputBytes + step * 32));
      }
      wgmma_commit();
      wgmma_await<Rows == kNarrowGemmRows ? 0 : Tiles - 1>();
      if (i == 0 && previous_stage >= 0) barriers.release(previous_stage);
    }
    previous_stage = at.stage;
    at.advance(params.stages);
  }
  wgmma_await<0>();
  barriers.release(previous_stage);
#pragma unroll
  for (int i = 0; i < Tiles; ++i) {
    pin(sums[i]);
    write_tile(params.gemm, job.part, job.first_tile + i * kConsumerWarps + warp, sums[i],
               kSumScale<C>);
  }
}

template <Codes C, int Rows>
__global__ __launch_bounds__(
    Shape<C, Rows>::kThreads,
    Shape<C, Rows>::kResidentBlocks) void hopper_gemm_kernel(const __grid_constant__ KernelParams
                                                                 params,
                                                             uint64_t* stamp) {
  using S = Shape<C, Rows>;
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  auto& barriers = *reinterpret_cast<StageBarriers*>(shared + params.stages * params.stage_bytes);
  barriers.initialize(kConsumerWarps);
  if (threadIdx.x < 2) prefetch_map(threadIdx.x == 0 ? params.inputs : params.weights);
  await_inputs(stamp);
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    if constexpr (S::kWide) give_up_registers<40>();
    if (threadIdx.x == kConsumerWarps * kWarp) produce<S>(params, barriers, shared_address(shared));
  } else {
    if constexpr (S::kWide) take_registers<232>();
    StageBarriers::Cursor at;
    for_each_job<S::kStageSlabs>(params.gemm, [&](const Job& job) {
      if constexpr (S::kWide) {
        if (job.first_tile + kConsumerWarps >= params.gemm.matrix.tiles)
          return consume<C, Rows, 1>(params, job, barriers, at, shared, warp);
      }
      consume<C, Rows, kWarpTiles>(params, job, barriers, at, shared, warp);
    });
  }
}

template <Codes C, int Rows>
void launch_shape(const Launch& launch, const GemmParams& params) {
  using S = Shape<C, Rows>;
  const Matrix& matrix = params.matrix;

  const int tile_bytes = S::kStageSlabs * matrix.format.slab_bytes;
  const int stage_bytes = round_up(S::kInputBytes + kHopperGemmTiles * tile_bytes, kSwizzleBytes);
  const KernelParams full{
      .inputs = tensor_map(
          {params.input, params.rows.capacity, matrix.columns * 2, Rows, kInputRowBytes, true}),
      .weights = tensor_map({matrix.data, int64_t{matrix.experts} * matrix.tiles,
                             matrix.tile_bytes(), kHopperGemmTiles, tile_bytes}),
      .gemm = params,
      .stages = std::min((launch.device.shared_bytes / S::kResidentBlocks - 1024) / stage_bytes,
                         StageBarriers::kMostStages),
      .stage_bytes = stage_bytes};
  const int jobs = ceil_div(matrix.tiles, kHopperGemmTiles) * params.splits * params.block_capacity;
  launch_kernel(launch, hopper_gemm_kernel<C, Rows>,
                std::min(jobs, S::kResidentBlocks * launch.device.multiprocessors), S::kThreads,
                full.stages * stage_bytes + sizeof(StageBarriers), full);
}

}  // namespace

void hopper_gemm(const Launch& launch, const GemmParams& params) {
  with_codes(params.matrix.format.codes, [&](auto codes) {
    if constexpr (term_count(codes.value) == 1) {
      if (params.block_rows == kNarrowGemmRows)
        return launch_shape<codes.value, kNarrowGemmRows>(launch, params);
      if (params.block_rows == kGemmRows)
        return launch_shape<codes.value, kGemmRows>(launch, params);
      launch_shape<codes.value, kWideGemmRows>(launch, params);
    }
  });
}

}  // namespace quern::cuda
