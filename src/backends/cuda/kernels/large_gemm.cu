// Large bf16 and e4m3 products and filters on Hopper. Both operands go from the copy engine through
// shared memory to the tensor cores, and never pass through registers. A job is two segments of 64
// rows, one for each warpgroup, by 128, 240 or 256 outputs. The two blocks of a cluster take jobs
// that have one operand in common, and each fetches half of it for both.
//
// A filter's segment is 64 pixels of one line. Its taps are the same box, moved by a pixel, and the
// copy engine supplies the zeros past the edges.
#include <algorithm>

#include "backends/cuda/kernels/hopper.cuh"
#include "backends/cuda/kernels/large_output.cuh"

namespace quern::cuda {
namespace {

constexpr int kSegments = 2;
constexpr int kConsumerWarps = 4 * kSegments;
constexpr int kThreads = (kSegments + 1) * kWarpgroup;
constexpr int kSegmentRows = 64;
constexpr int kSegmentBytes = kSegmentRows * kSlabRowBytes;
constexpr int kInputBytes = kSegments * kSegmentBytes;
constexpr int kSlabBytes = kTileRows * kSlabRowBytes;

// A stage is a slab's worth of each segment, then the even outputs of each tile, then the odd.
template <int Tiles>
struct Shape {
  static constexpr int kTiles = Tiles;
  static constexpr int kStageBytes = kInputBytes + Tiles * kSlabBytes;
  static constexpr int kStages = (226 << 10) / kStageBytes;
};

struct KernelParams {
  CUtensorMap inputs;
  CUtensorMap weights;
  LargeGemmParams gemm;
};

struct Job {
  int first_segment;
  int first_tile;
  bool shares_weights;  // with the cluster's other job; otherwise they share their rows
};

struct Segment {
  int line;
  int first_row;
};

// The jobs of a launch, in pairs. Weights are the larger operand, so a pair's jobs lie one above
// the other, but for those of an odd last row. Pairs go down a band before they go across, which
// keeps the band's inputs in L2.
template <typename S>
class Jobs {
 public:
  QUERN_SHARED explicit Jobs(const LargeGemmParams& params, int rows_in_line)
      : segments_in_line_(ceil_div(rows_in_line, kSegmentRows)),
        downs_(ceil_div<unsigned>(segments_in_line_ * params.windows.raster.height, kSegments)),
        acrosses_(ceil_div(params.matrix.tiles, S::kTiles)) {}

  QUERN_SHARED int pairs() const {
    return downs_ / 2 * acrosses_ + downs_ % 2 * ceil_div(acrosses_, 2U);
  }

  QUERN_DEVICE Segment segment(unsigned index) const {
    return {static_cast<int>(index / segments_in_line_),
            static_cast<int>(index % segments_in_line_ * kSegmentRows)};
  }

  QUERN_DEVICE Job job(unsigned pair) const {
    const unsigned rank = blockIdx.x % 2;
    const unsigned last_band = max((downs_ / 2 + kBand / 2) / kBand, 1) - 1;
    const unsigned top = min(pair / (kBand * acrosses_), last_band) * kBand;
    const bool last = top == last_band * kBand;
    const unsigned height = last ? downs_ / 2 - top : kBand;
    const unsigned odd = last ? downs_ % 2 : 0;
    // Two columns take the first's pairs, any pair of the odd row, and the second's pairs.
    const unsigned across = (pair - top * acrosses_) / (2 * height + odd) * 2;
    const unsigned place = (pair - top * acrosses_) % (2 * height + odd);
    const auto at = [](unsigned row, unsigned column, bool shares_weights) {
      return Job{static_cast<int>(row * kSegments), static_cast<int>(column * S::kTiles),
                 shares_weights};
    };
    if (place < height) return at(2 * (top + place) + rank, across, true);
    if (place < height + odd) return at(downs_ - 1, across + rank, false);
    return at(2 * (top + place - height - odd) + rank, across + 1, true);
  }

  template <typename Work>
  QUERN_DEVICE void for_each(Work work) const {
    for (int pair = blockIdx.x / 2; pair < pairs(); pair += gridDim.x / 2) work(job(pair));
  }

 private:
  static constexpr unsigned kBand = 8;  // pairs; about the side of what runs at once

  unsigned segments_in_line_;
  unsigned downs_;
  unsigned acrosses_;
};

template <typename S>
QUERN_DEVICE void produce(const KernelParams& params, StageBarriers& barriers, uint32_t shared) {
  const Windows& windows = params.gemm.windows;
  const int slabs_in_tap = params.gemm.matrix.slabs / (windows.taps * windows.taps);
  const int rank = blockIdx.x % 2;
  const Jobs<S> jobs(params.gemm, params.gemm.rows.count());
  StageBarriers::Cursor at;
  jobs.for_each([&](const Job& job) {
    Segment segments[kSegments];
#pragma unroll
    for (int i = 0; i < kSegments; ++i) segments[i] = jobs.segment(job.first_segment + i);
    int slab = 0;
    for (int tap = 0; tap < windows.taps * windows.taps; ++tap) {
      const int down = tap / 3 - windows.before();
      const int across = tap % 3 - windows.before();
      for (int part = 0; part < slabs_in_tap; ++part, ++slab, at.advance(S::kStages)) {
        const uint32_t stage = shared + at.stage * S::kStageBytes;
        barriers.await_free(at);
        const uint32_t barrier = barriers.expect(at.stage, S::kStageBytes);
#pragma unroll
        for (int i = 0; i < kSegments; ++i) {
          if (!job.shares_weights && i != rank) continue;
          copy_box(stage + i * kSegmentBytes, params.inputs, segments[i].line + down,
                   segments[i].first_row + across, part * kSlabRowBytes, barrier,
                   !job.shares_weights);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (job.shares_weights && half != rank) continue;
          copy_box(stage + kInputBytes + half * S::kTiles * kSlabBytes / 2, params.weights, 0,
                   job.first_tile, (2 * slab + half) * kSlabBytes / 2, barrier, job.shares_weights);
        }
      }
    }
  });
}

template <typename S, bool Fp8>
QUERN_DEVICE void consume(const KernelParams& params, StageBarriers& barriers, uint32_t shared,
                          int warp) {
  const Jobs<S> jobs(params.gemm, params.gemm.rows.count());
  StageBarriers::Cursor at;
  float sums[2 * S::kTiles][4];
  HeldOutput<S::kTiles> held(params.gemm.epilogue.gated);
  jobs.for_each([&](const Job& job) {
    int previous_stage = 0;
#pragma unroll 1
    for (int slab = 0; slab < params.gemm.matrix.slabs; ++slab, at.advance(S::kStages)) {
      barriers.await_filled(at);
      const uint32_t stage = shared + at.stage * S::kStageBytes;
      const uint64_t inputs = tile_descriptor(stage + warp / 4 * kSegmentBytes);
      const uint64_t weights = tile_descriptor(stage + kInputBytes);
      wgmma_begin();
#pragma unroll
      for (int byte = 0; byte < kSlabRowBytes; byte += 32)
        wgmma<Fp8>(sums, advanced(inputs, byte), advanced(weights, byte), slab > 0 || byte > 0);
      wgmma_commit();
      if (slab % 2 == 0) held.write_piece();
      wgmma_await<1>();
      if (slab > 0) barriers.release_to_pair(previous_stage);
      previous_stage = at.stage;
    }
    held.write_rest();
    const Segment segment = jobs.segment(job.first_segment + warp / 4);
    LaneSums<S::kTiles> results(params.gemm, sums, job.first_tile, segment.line,
                                segment.first_row + warp % 4 * 16 + fragment_row());
    wgmma_await<0>();
    barriers.release_to_pair(previous_stage);
    pin(sums);
    if constexpr (Fp8) results.undo_scales();
    results.finish(held);
  });
  held.write_rest();
}

template <typename S, bool Fp8>
__global__ __cluster_dims__(2, 1, 1)
    __launch_bounds__(kThreads,
                      1) void large_gemm_kernel(const __grid_constant__ KernelParams params,
                                                uint64_t* stamp) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  auto& barriers = *reinterpret_cast<StageBarriers*>(shared + S::kStages * S::kStageBytes);
  barriers.initialize(2 * kConsumerWarps);
  if (threadIdx.x < 2) prefetch_map(threadIdx.x == 0 ? params.inputs : params.weights);
  synchronize_cluster();
  await_inputs(stamp);
  const int warp = warp_index();
  // Neither block may end while the other can still reach into it.
  if (warp >= kConsumerWarps) {
    give_up_registers<40>();
    if (threadIdx.x == kConsumerWarps * kWarp) produce<S>(params, barriers, shared_address(shared));
    __syncwarp();
    synchronize_cluster();
  } else {
    take_registers<232>();
    consume<S, Fp8>(params, barriers, shared_address(shared), warp);
    synchronize_cluster();
  }
}

int input_row_bytes(const LargeGemmParams& params) {
  return params.windows.channels * (params.matrix.format.codes == Codes::e4m3 ? 1 : 2);
}

template <typename S>
void launch_shape(const Launch& launch, const LargeGemmParams& params) {
  const Matrix& matrix = params.matrix;
  const Raster& raster = params.windows.raster;
  const KernelParams full{.inputs = tensor_map({params.input, raster.width, input_row_bytes(params),
                                                kSegmentRows, kSlabRowBytes, true, raster.height}),
                          .weights = tensor_map({matrix.data, matrix.tiles, matrix.tile_bytes(),
                                                 S::kTiles, kSlabBytes / 2, false, 1}),
                          .gemm = params};
  const int pairs = Jobs<S>(params, params.rows.capacity).pairs();
  launch_kernel(
      launch,
      matrix.format.codes == Codes::e4m3 ? large_gemm_kernel<S, true> : large_gemm_kernel<S, false>,
      2 * std::min(pairs, launch.device.multiprocessors / 2), kThreads,
      S::kStages * S::kStageBytes + sizeof(StageBarriers), full);
}

using Launcher = void (*)(const Launch&, const LargeGemmParams&);

// The shape that is done soonest, of those whose jobs each have one destination; null if none has.
Launcher choose_shape(const Device& device, const LargeGemmParams& params) {
  const Epilogue& epilogue = params.epilogue;
  Launcher best = nullptr;
  int64_t best_time = 0;
  const auto consider = [&]<typename S>(S) {
    if (std::any_of(epilogue.destinations, epilogue.destinations + epilogue.destination_count,
                    [](const Destination& each) { return each.first_tile % S::kTiles != 0; }))
      return;
    // Narrow jobs fetch more for the same work.
    constexpr int kOverheadTiles = 2;
    const int64_t waves =
        ceil_div(Jobs<S>(params, params.rows.capacity).pairs(), device.multiprocessors / 2);
    const int64_t time = waves * (S::kTiles + kOverheadTiles);
    if (best != nullptr && time >= best_time) return;
    best = launch_shape<S>;
    best_time = time;
  };
  consider(Shape<16>());
  consider(Shape<15>());
  consider(Shape<8>());
  return best;
}

}  // namespace

bool large_gemm_takes(const Device& device, const LargeGemmParams& params) {
  const Epilogue& epilogue = params.epilogue;
  const Codes codes = params.matrix.format.codes;
  const bool whole_chunks =
      input_row_bytes(params) % (params.windows.taps == 1 ? 16 : kSlabRowBytes) == 0 &&
      std::all_of(epilogue.destinations, epilogue.destinations + epilogue.destination_count,
                  [](const Destination& each) { return each.width % 8 == 0; });
  const bool plain_gate = epilogue.activation == kSilu && epilogue.activated_bounds == Bounds{} &&
                          !epilogue.destinations[0].output.f32 && epilogue.residual.data == nullptr;
  return (codes == Codes::bf16 || codes == Codes::e4m3) && params.windows.stride == 1 &&
         whole_chunks && !epilogue.bounded && (!epilogue.gated || plain_gate) &&
         choose_shape(device, params) != nullptr;
}

void large_gemm(const Launch& launch, const LargeGemmParams& params) {
  choose_shape(launch.device, params)(launch, params);
}

}  // namespace quern::cuda
