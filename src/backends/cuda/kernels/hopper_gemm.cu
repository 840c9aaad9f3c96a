// The matrix product for many rows on Hopper. Weights are unpacked in registers and are wgmma's
// 64-row operand; activations come from shared memory. Each block stays for the whole launch, and
// takes jobs of 256 weight rows by 128 activation rows: that way round because packed weights are
// the cheaper of the two to fetch from L2. One warpgroup feeds the copy engine and two multiply.
#include <algorithm>

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/hopper.cuh"
#include "backends/cuda/kernels/slab.cuh"

namespace quern::cuda {
namespace {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = kConsumerWarps * kWarp + kWarpgroup;
constexpr int kWarpTiles = 2;
constexpr int kJobTiles = kConsumerWarps * kWarpTiles;
constexpr int kInputRowBytes = kSlabColumns * 2;
constexpr int kInputBytes = kHopperGemmRows * kInputRowBytes;

struct KernelParams {
  CUtensorMap inputs;
  CUtensorMap weights;
  GemmParams gemm;
  int stages;
  int stage_bytes;  // the inputs, then a slab of each tile
};

struct Job {
  RowBlock rows;
  int first_tile;
};

// Jobs that run at the same time share their rows. The columns rotate from one row block to the
// next, so that the short last job does not always fall to the same multiprocessors.
template <typename Work>
QUERN_DEVICE void for_each_job(const GemmParams& params, Work work) {
  const int columns = ceil_div(params.matrix.tiles, kJobTiles);
  for (int job = blockIdx.x; job < columns * params.block_capacity; job += gridDim.x) {
    const RowBlock rows = row_block(params, job / columns, kHopperGemmRows);
    if (rows.count <= 0) return;
    work(Job{rows, (job + job / columns) % columns * kJobTiles});
  }
}

QUERN_DEVICE void produce(const KernelParams& params, StageBarriers& barriers, uint32_t shared) {
  const Matrix& matrix = params.gemm.matrix;
  StageBarriers::Cursor at;
  for_each_job(params.gemm, [&](const Job& job) {
    for (int slab = 0; slab < matrix.slabs; ++slab, at.advance(params.stages)) {
      const uint32_t stage = shared + at.stage * params.stage_bytes;
      barriers.acquire(at, kInputBytes + kJobTiles * matrix.format.slab_bytes);
      barriers.copy(at, stage, params.inputs, job.rows.first, slab * kInputRowBytes);
      barriers.copy(at, stage + kInputBytes, params.weights,
                    job.rows.expert * matrix.tiles + job.first_tile,
                    slab * matrix.format.slab_bytes);
    }
  });
}

// A warp's tiles are eight apart, so a job with half the tiles takes half the time. While the
// tensor cores work on one of a warp's tiles, it unpacks the other.
template <Codes C, int Tiles>
QUERN_DEVICE void consume(const KernelParams& params, const Job& job, StageBarriers& barriers,
                          StageBarriers::Cursor& at, const uint8_t* shared, int warp) {
  const Matrix& matrix = params.gemm.matrix;
  const int slab_bytes = slab_bytes_of<C>(matrix.format);
  float sums[Tiles][kHopperGemmRows / 8][4] = {};
  int previous_stage = 0;
#pragma unroll 1
  for (int slab = 0; slab < matrix.slabs; ++slab) {
    barriers.await(at);
    const uint8_t* stage = shared + at.stage * params.stage_bytes;
    const uint64_t inputs = tile_descriptor(shared_address(stage));
#pragma unroll
    for (int i = 0; i < Tiles; ++i) {
      const SlabReader<C> reader(stage + kInputBytes + (i * kConsumerWarps + warp) * slab_bytes,
                                 matrix.format.scales);
      Fragment<C> weights[kSlabSteps];
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        reader.unpack(step, weights[step]);
        pin(weights[step]);
      }
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step)
        wgmma(sums[i], weights[step][0], inputs + 2 * step);
      wgmma_commit();
      wgmma_await<Tiles - 1>();
      if (i == 0 && slab > 0) barriers.release(previous_stage);
    }
    previous_stage = at.stage;
    at.advance(params.stages);
  }
  wgmma_await<0>();
  barriers.release(previous_stage);
#pragma unroll
  for (int i = 0; i < Tiles; ++i) {
    pin(sums[i]);
    write_tile(params.gemm, job.rows, job.first_tile + i * kConsumerWarps + warp, sums[i],
               kSumScale<C>);
  }
}

template <Codes C>
__global__ __launch_bounds__(kThreads,
                             1) void hopper_gemm_kernel(const __grid_constant__ KernelParams params,
                                                        uint64_t* stamp) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  auto& barriers = *reinterpret_cast<StageBarriers*>(shared + params.stages * params.stage_bytes);
  barriers.initialize(kConsumerWarps);
  await_inputs(stamp);
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    give_up_registers<40>();
    if (threadIdx.x == kConsumerWarps * kWarp) produce(params, barriers, shared_address(shared));
  } else {
    take_registers<232>();
    StageBarriers::Cursor at;
    for_each_job(params.gemm, [&](const Job& job) {
      if (job.first_tile + kConsumerWarps < params.gemm.matrix.tiles) {
        consume<C, kWarpTiles>(params, job, barriers, at, shared, warp);
      } else {
        consume<C, 1>(params, job, barriers, at, shared, warp);
      }
    });
  }
}

}  // namespace

void hopper_gemm(const Launch& launch, const GemmParams& params) {
  const Matrix& matrix = params.matrix;
  const int slab_bytes = matrix.format.slab_bytes;
  const int stage_bytes = round_up(kInputBytes + kJobTiles * slab_bytes, kSwizzleBytes);
  constexpr int kBarrierBytes = sizeof(StageBarriers);
  const KernelParams full{
      .inputs = tensor_map({params.input, params.rows.capacity, matrix.columns * 2, kHopperGemmRows,
                            kInputRowBytes, true}),
      .weights = tensor_map({matrix.data, int64_t{matrix.experts} * matrix.tiles,
                             matrix.tile_bytes(), kJobTiles, slab_bytes}),
      .gemm = params,
      .stages = std::min((launch.device.shared_bytes - kBarrierBytes) / stage_bytes,
                         StageBarriers::kMostStages),
      .stage_bytes = stage_bytes};
  const int blocks = std::min(ceil_div(matrix.tiles, kJobTiles) * params.block_capacity,
                              launch.device.multiprocessors);
  with_codes(matrix.format.codes, [&](auto codes) {
    if constexpr (term_count(codes.value) == 1) {
      launch_kernel(launch, hopper_gemm_kernel<codes.value>, blocks, kThreads,
                    full.stages * stage_bytes + kBarrierBytes, full);
    }
  });
}

}  // namespace quern::cuda
