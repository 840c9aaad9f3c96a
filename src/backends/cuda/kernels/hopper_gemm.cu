// The matrix product on Hopper. Weights are unpacked in registers and are wgmma's 64-row operand;
// activations come from shared memory. Each block stays for the whole launch, and takes jobs of 256
// weight rows by 16, 64 or 128 activation rows: that way round because packed weights are the
// cheaper of the two to fetch from L2. Weights in bf16 are more than shared memory can deliver
// beside the activations, so their large jobs are 128 by 256. One warp feeds the copy engine and
// two warpgroups multiply.
#include <algorithm>

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/hopper.cuh"

#include "backends/cuda/kernels/slab.cuh"
#include "backends/cuda/kernels/staged_output.cuh"

namespace quern::cuda {
namespace {

constexpr int kConsumerWarps = 8;

constexpr int kInputRowBytes = kSlabColumns * 2;

template <Codes C, int Rows>
struct Shape {
  using Staged = StagedOutput<kConsumerWarps, Rows>;
  static constexpr int kTiles = hopper_gemm_tiles(Rows);
  // The widest sums need registers from a whole idle warpgroup.
  static constexpr bool kWide = Rows >= kWideGemmRows;
  static constexpr bool kTall = Rows == kTallGemmRows;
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

  bool staged;   // then the results follow the stages in shared memory
  int barriers;  // their offset
};

struct Job {
  GemmPart part;
  int first_tile;
  int first_slab;
  int end_slab;
};

template <typename S>
QUERN_DEVICE int first_slab_of(const Matrix& matrix, unsigned part, unsigned parts) {
  return ceil_div(matrix.slabs, S::kStageSlabs) * part / parts * S::kStageSlabs;
}

// Jobs that run at the same time share their rows. The columns rotate from one row block to the
// next, so that the short last job does not always fall to the same multiprocessors.
template <typename S, typename Work>
QUERN_DEVICE void for_each_job(const GemmParams& params, Work work) {
  const unsigned columns = ceil_div(params.matrix.tiles, S::kTiles);

  for (unsigned job = blockIdx.x; job < columns * params.splits * params.block_capacity;
       job += gridDim.x) {
    const unsigned line = job / columns;
    const GemmPart part = gemm_part(params, line / params.splits, line % params.splits);
    if (part.rows.count <= 0) return;
    const auto slab_of = [&](int split) {
      return first_slab_of<S>(params.matrix, split, params.splits);
    };
    work(Job{part, static_cast<int>((job + line) % columns) * S::kTiles, slab_of(part.split),
             slab_of(part.split + 1)});
  }
}

// Slabs past the end of the matrix arrive as zeros.
template <typename S>
QUERN_DEVICE void produce(const KernelParams& params, StageBarriers& barriers, uint32_t shared) {
  const Matrix& matrix = params.gemm.matrix;
  const int weight_bytes = S::kStageSlabs * S::kTiles * matrix.format.slab_bytes;
  StageBarriers::Cursor at;
  for_each_job<S>(params.gemm, [&](const Job& job) {
    const RowBlock& rows = job.part.rows;
    const int tile = rows.expert * matrix.tiles + job.first_tile;
    for (int slab = job.first_slab; slab < job.end_slab;
         slab += S::kStageSlabs, at.advance(params.stages)) {
      const uint32_t stage = shared + at.stage * params.stage_bytes;

      barriers.await_free(at);
      const uint32_t barrier = barriers.expect(at.stage, S::kInputBytes + weight_bytes);
      copy_box(stage + S::kInputBytes, params.weights, tile, slab * matrix.format.slab_bytes,
               barrier);
#pragma unroll
      for (int i = 0; i < S::kStageSlabs; ++i) {
        copy_box(stage + i * S::kSlabInputBytes, params.inputs, rows.first,
                 (slab + i) * kInputRowBytes, barrier);
      }
    }
  });
}

// A lone job is too short to hide the latency of memory, but its weights are known early.
template <typename S>
QUERN_DEVICE void prefetch_weights(const KernelParams& params) {
  if (params.gemm.blocks != nullptr || params.gemm.splits == 1) return;
  for_each_job<S>(params.gemm, [&](const Job& job) {
    const int slab = job.first_slab + threadIdx.x * S::kStageSlabs;
    if (slab < job.end_slab)
      prefetch_box(params.weights, job.first_tile, slab * params.gemm.matrix.format.slab_bytes);
  });
}

// A warp's tiles are eight apart, so a job with half the tiles takes half the time. While the
// tensor cores work on one of a warp's tiles, it unpacks the other, unless the rows are so few
// that the registers are better spent on more warps.
// Gives the last stage, which is still in use.
template <Codes C, int Rows, int Tiles>
QUERN_DEVICE int multiply(const KernelParams& params, int first_slab, int end_slab,
                          StageBarriers& barriers, StageBarriers::Cursor& at, uint8_t* shared,
                          int warp, float (&sums)[Tiles][Rows / 8][4]) {
  using S = Shape<C, Rows>;
  const Format& format = params.gemm.matrix.format;
  const int slab_bytes = slab_bytes_of<C>(format);

  constexpr int kPieces = S::kTall ? 2 : 1;  // of a slab; they take turns as two tiles would
  int previous_stage = -1;
#pragma unroll 1
  for (int slab = first_slab; slab < end_slab; slab += S::kStageSlabs) {
    barriers.await_filled(at);
    const uint8_t* stage = shared + at.stage * params.stage_bytes;
    const uint64_t inputs = tile_descriptor(shared_address(stage));
#pragma unroll
    for (int turn = 0; turn < S::kStageSlabs * Tiles * kPieces; ++turn) {
      const int i = turn / kPieces;
      const int first_step = turn % kPieces * kSlabSteps / kPieces;
      const int end_step = first_step + kSlabSteps / kPieces;
      const int tile = i % Tiles * kConsumerWarps + warp;
      const SlabReader<C> reader(
          stage + S::kInputBytes + (tile * S::kStageSlabs + i / Tiles) * slab_bytes, format.scales);
      Fragment<C> weights[kSlabSteps];
#pragma unroll
      for (int step = first_step; step < end_step; ++step) {
        reader.unpack(step, weights[step]);
        pin(weights[step]);
      }
      wgmma_begin();
#pragma unroll
      for (int step = first_step; step < end_step; ++step) {
        wgmma(sums[i % Tiles], weights[step][0],
              advanced(inputs, i / Tiles * S::kSlabInputBytes + step * 32));
      }
      wgmma_commit();
      wgmma_await<Rows == kNarrowGemmRows ? 0 : Tiles * kPieces - 1>();
      if (turn == 0 && previous_stage >= 0) barriers.release_as_warp(previous_stage);
    }
    previous_stage = at.stage;
    at.advance(params.stages);
  }
  return previous_stage;
}

template <int Tiles, int Blocks>
QUERN_DEVICE void await_sums(StageBarriers& barriers, int last_stage,
                             float (&sums)[Tiles][Blocks][4]) {
  wgmma_await<0>();
  barriers.release_as_warp(last_stage);
#pragma unroll
  for (auto& tile : sums) pin(tile);
}

template <Codes C, int Tiles>
QUERN_DEVICE void consume_in_parts(const KernelParams& params, const Job& job,
                                   StageBarriers& barriers, StageBarriers::Cursor& at,
                                   uint8_t* shared, int warp) {
  const GemmParams& gemm = params.gemm;
  const auto start = [&](int part) {
    return first_slab_of<Shape<C, kGemmRows>>(gemm.matrix, part, gemm.parts);
  };
  float totals[Tiles][kGemmRows / 8][4] = {};
#pragma unroll 1
  for (int part = 0; part < gemm.parts; ++part) {
    float sums[Tiles][kGemmRows / 8][4] = {};
    await_sums(barriers,
               multiply<C, kGemmRows>(params, start(part), start(part + 1), barriers, at, shared,
                                      warp, sums),
               sums);
#pragma unroll
    for (int i = 0; i < Tiles * kGemmRows / 2; ++i) (&totals[0][0][0])[i] += (&sums[0][0][0])[i];
  }
#pragma unroll
  for (int i = 0; i < Tiles; ++i)
    write_tile(gemm, job.part, job.first_tile + i * kConsumerWarps + warp, totals[i], kSumScale<C>);
}

template <Codes C, int Rows, int Tiles>
QUERN_DEVICE void consume(const KernelParams& params, const Job& job, StageBarriers& barriers,
                          StageBarriers::Cursor& at, uint8_t* shared, int warp) {
  using S = Shape<C, Rows>;
  if constexpr (Rows == kGemmRows) {
    if (params.gemm.parts > 1)
      return consume_in_parts<C, Tiles>(params, job, barriers, at, shared, warp);
  }
  float sums[Tiles][Rows / 8][4] = {};
  const int last_stage =
      multiply<C, Rows>(params, job.first_slab, job.end_slab, barriers, at, shared, warp, sums);
  const auto tile_of = [&](int i) { return i * kConsumerWarps + warp; };
  float2 biases[Tiles];
#pragma unroll
  for (int i = 0; S::kWide && i < Tiles; ++i) {
    const int tile = min(job.first_tile + tile_of(i), params.gemm.matrix.tiles - 1);
    biases[i] = bias_of(params.gemm.matrix, params.gemm.epilogue, job.part.rows.expert, tile,
                        fragment_row());
  }
  await_sums(barriers, last_stage, sums);
  if constexpr (S::kWide) {
    if (S::kTall || params.staged) {
      const typename S::Staged staged(params.gemm, shared + params.stages * params.stage_bytes);
      staged.begin();
#pragma unroll
      for (int i = 0; i < Tiles; ++i) staged.put(tile_of(i), sums[i], kSumScale<C>, biases[i]);
      return staged.end();
    }
  }
  if constexpr (!S::kTall) {
#pragma unroll
    for (int i = 0; i < Tiles; ++i)
      write_tile(params.gemm, job.part, job.first_tile + tile_of(i), sums[i], kSumScale<C>);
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
  auto& barriers = *reinterpret_cast<StageBarriers*>(shared + params.barriers);
  barriers.initialize(kConsumerWarps);
  if (threadIdx.x < 2) prefetch_map(threadIdx.x == 0 ? params.inputs : params.weights);
  if (threadIdx.x < kWarp) prefetch_weights<S>(params);
  await_inputs(stamp);
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    if constexpr (S::kWide) give_up_registers<56>();
    if (threadIdx.x == kConsumerWarps * kWarp) {
      produce<S>(params, barriers, shared_address(shared));
    } else if (S::kWide && params.staged && warp > kConsumerWarps) {
      const typename S::Staged staged(params.gemm, shared + params.stages * params.stage_bytes);
      for_each_job<S>(params.gemm, [&](const Job& job) {
        staged.store(job.part.rows, job.first_tile, warp - kConsumerWarps - 1);
      });
    }
  } else {
    if constexpr (S::kWide) take_registers<224>();
    StageBarriers::Cursor at;
    for_each_job<S>(params.gemm, [&](const Job& job) {
      if constexpr (Rows == kWideGemmRows) {
        if (job.first_tile + kConsumerWarps >= params.gemm.matrix.tiles)
          return consume<C, Rows, 1>(params, job, barriers, at, shared, warp);
      }
      consume<C, Rows, S::kTiles / kConsumerWarps>(params, job, barriers, at, shared, warp);
    });
  }
}

template <Codes C, int Rows>
void launch_shape(const Launch& launch, const GemmParams& params) {
  using S = Shape<C, Rows>;
  const Matrix& matrix = params.matrix;

  const int tile_bytes = S::kStageSlabs * matrix.format.slab_bytes;
  const int stage_bytes = round_up(S::kInputBytes + S::kTiles * tile_bytes, kSwizzleBytes);
  const bool staged =
      S::kWide && params.splits == 1 && params.epilogue.can_be_staged(launch.device);
  const int staged_bytes = staged ? S::Staged::kBytes : 0;
  const int stages = std::min(
      (launch.device.shared_bytes / S::kResidentBlocks - 1024 - staged_bytes) / stage_bytes,
      StageBarriers::kMostStages);
  const KernelParams full{
      .inputs = tensor_map(
          {params.input, params.rows.capacity, matrix.columns * 2, Rows, kInputRowBytes, true}),
      .weights = tensor_map({matrix.data, int64_t{matrix.experts} * matrix.tiles,
                             matrix.tile_bytes(), S::kTiles, tile_bytes}),
      .gemm = params,
      .stages = stages,
      .stage_bytes = stage_bytes,

      .staged = staged,
      .barriers = stages * stage_bytes + staged_bytes};
  const int jobs = ceil_div(matrix.tiles, S::kTiles) * params.splits * params.block_capacity;
  const int room = S::kResidentBlocks * launch.device.multiprocessors;
  launch_kernel(launch, hopper_gemm_kernel<C, Rows>, std::min(jobs, room), S::kThreads,
                full.barriers + sizeof(StageBarriers), full);
}

}  // namespace

void hopper_gemm(const Launch& launch, const GemmParams& params) {
  with_codes(params.matrix.format.codes, [&](auto codes) {
    if constexpr (term_count(codes.value) == 1) {
      if constexpr (codes.value == Codes::bf16) {
        if (params.block_rows == kTallGemmRows)
          return launch_shape<codes.value, kTallGemmRows>(launch, params);
      }
      if (params.block_rows == kNarrowGemmRows)
        return launch_shape<codes.value, kNarrowGemmRows>(launch, params);
      if (params.block_rows == kGemmRows)
        return launch_shape<codes.value, kGemmRows>(launch, params);
      launch_shape<codes.value, kWideGemmRows>(launch, params);
    }
  });
}

}  // namespace quern::cuda
