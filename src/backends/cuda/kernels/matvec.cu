// A few rows times a matrix, at the speed of memory.
//
// A unit is one tile of one expert, and each block takes a run of units. Unpacking four-bit weights
// as fast as they arrive takes most of a multiprocessor's instruction slots, so fifteen warps do
// nothing else. The sixteenth routes, fills the ring of stages, adds up their sums and writes the
// results. The ring fills while the kernel before still runs.
#include <algorithm>

#include "backends/cuda/kernels/matvec_inputs.cuh"
#include "backends/cuda/kernels/matvec_steward.cuh"
#include "backends/cuda/kernels/slab.cuh"

namespace quern::cuda {
namespace {

using namespace matvec_parts;

// The scales of the commonest files, which get a loop with no choice in it.
QUERN_SHARED constexpr bool is_common(Codes codes, Scales scales) {
  const bool int4 = codes == Codes::int4;
  switch (scales) {
    case Scales::f16_2: return int4 || codes == Codes::int5 || codes == Codes::int8;
    case Scales::bf16_1_offset: return int4 || codes == Codes::int8;
    case Scales::steps_2_offset: return int4 || codes == Codes::int5;
    case Scales::steps_4: return codes == Codes::int6;
    default: return false;
  }
}

// `Count` slabs that lie 15 apart.
template <Codes C, bool Unscaled, int Count>
QUERN_DEVICE void multiply(const uint8_t* slab, int slab_bytes, Scales scales, uint32_t input,
                           const uint32_t (&constant)[4], float (&sums)[4]) {
  uint32_t x[2][4];
  load_matrices(x[0], input);
  load_matrices(x[1], input + kSlabInputBytes / 2);
  if constexpr (Unscaled) {
    with_scales(scales, [&]<typename Record>(Record*) {
      SlabReader<C>::template multiply_unscaled<Record>(slab, x, constant, sums);
    });
  } else {
    const SlabReader<C> reader(slab, scales);
#pragma unroll
    for (int step = 0; step < kSlabSteps; ++step) {
      Fragment<C> weights;
      reader.unpack(step, weights);
      mma(sums, weights, x[step / 2][step % 2 * 2], x[step / 2][step % 2 * 2 + 1]);
    }
  }
  if constexpr (Count > 1) {
    multiply<C, Unscaled, Count - 1>(slab + kWorkers * slab_bytes, slab_bytes, scales,
                                     input + kWorkers * kSlabInputBytes, constant, sums);
  }
}

// Keeps a parameter from being fetched again on every pass of a loop.
QUERN_DEVICE int in_register(int value) {
  return __shfl_sync(kAllLanes, value, 0);
}

// Worker w takes slabs w, w + 15, ... of every unit.
template <Codes C, bool Unscaled = false>
QUERN_DEVICE void work(const Block& block, int worker, Scales scales, int slab_bytes) {
  constexpr int kStageSlabs = slabs_per_worker(C) * kWorkers;
  const Layout& layout = block.params.layout;
  const int slabs = in_register(block.params.matrix.slabs);
  const int stage_bytes = in_register(layout.stage_bytes);
  const int stages = in_register(layout.stages);

  // Made opaque, or the compiler would fill four new registers for each product.
  uint32_t constant[4] = {};
#pragma unroll
  for (int i = 0; Unscaled && i < 4; ++i)
    constant[i] = __shfl_sync(kAllLanes, SlabReader<C>::constant_for(scales) ^ lane_index() ^ i, i);

  const int row = 2 * fragment_pair();
  const uint8_t* first_slab = block.stage(0) + worker * slab_bytes;
  uint8_t* first_sum = reinterpret_cast<uint8_t*>(block.sums(0, row, worker) + fragment_row());
  const uint32_t first_input = shared_address(block.vector(min(lane_index() % 8, block.rows - 1))) +
                               lane_index() / 8 * 16 + worker * kSlabInputBytes;
  StageBarriers& barriers = block.header().barriers;
  StageBarriers::Cursor at;
#pragma unroll 1
  for (int unit = 0, vector = 0; unit < block.units; ++unit) {
    uint32_t input = first_input + vector * layout.vector_bytes;
    if (++vector == layout.units_per_output) vector = 0;
    float sums[4] = {};
    int left = slabs;
#pragma unroll 1
    do {
      const uint8_t* slab = first_slab + at.stage * stage_bytes;
      barriers.await_filled(at);
      if (left > worker + kStageSlabs - kWorkers) {
        multiply<C, Unscaled, slabs_per_worker(C)>(slab, slab_bytes, scales, input, constant, sums);
      } else if constexpr (kStageSlabs > kWorkers) {
#pragma unroll 1
        for (int i = 0; worker + i < left; i += kWorkers) {
          multiply<C, Unscaled, 1>(slab + i * slab_bytes, slab_bytes, scales,
                                   input + i * kSlabInputBytes, constant, sums);
        }
      }
      input += kStageSlabs * kSlabInputBytes;
      left -= kStageSlabs;
      auto* target = reinterpret_cast<float*>(first_sum + at.stage * stage_bytes);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (left <= 0 && row + i % 2 < block.rows)
          target[i % 2 * kWorkers * kTileRows + i / 2] = sums[i];
      }
      barriers.release(at.stage);
      at.advance(stages);
    } while (left > 0);
  }
}

template <Codes C, int Index = 0>
QUERN_DEVICE void work_with_constant_scales(const Block& block, int worker) {
  const Format& format = block.params.matrix.format;
  constexpr auto kScales = static_cast<Scales>(Index);
  if constexpr (is_common(C, kScales)) {
    if (format.scales == kScales)
      return work<C, C == Codes::int4>(block, worker, kScales, slab_bytes_of(C, kScales));
  }
  if constexpr (kScales != Scales::steps_4_offset) {
    work_with_constant_scales<C, Index + 1>(block, worker);
  } else {
    work<C>(block, worker, format.scales, slab_bytes_of<C>(format));
  }
}

template <Codes C>
__global__ __launch_bounds__(kThreads, C == Codes::f32 ? 1 : 2) void matvec_kernel(
    const __grid_constant__ KernelParams params, uint64_t* stamp) {
  extern __shared__ __align__(128) uint8_t shared[];
  if (params.next_may_start_early && params.layout.fits_ring) let_next_kernel_start();
  const Block block(params, shared);
  block.header().barriers.initialize(kWorkers * kWarp);
  if (block.rows == 0 || block.units == 0) return await_inputs(stamp);

  const int warp = warp_index();
  if (warp < kWorkers) {
    InputLoader inputs(block);
    await_previous_kernel(stamp);
    inputs.load();
    work_with_constant_scales<C>(block, warp);
  } else {
    // Only the first product of a mixture has to wait before it knows its weights.
    Steward steward(block);
    if (params.mode == Mode::spread) await_previous_kernel(nullptr);
    steward.fill_ring();

    await_previous_kernel(nullptr);

    steward.finish_outputs(kSumScale<C>);
  }
}

}  // namespace

bool matvec_fits(const Device& device, const MatvecParams& params) {
  // A lone stage would leave memory idle while it is drained.
  return params.rows.capacity <= MatvecParams::kMostRows && lay_out(device, params).stages >= 2;
}

void matvec(const Launch& launch, const MatvecParams& params) {
  const Layout layout = lay_out(launch.device, params);
  int shared_bytes = layout.ring + layout.stages * layout.stage_bytes;
  if (params.one_per_multiprocessor)
    shared_bytes = std::max(shared_bytes, launch.device.shared_bytes / 2);
  with_codes(params.matrix.format.codes, [&](auto codes) {
    launch_kernel(launch, matvec_kernel<codes.value>, layout.blocks, kThreads, shared_bytes,
                  {params, layout});
  });
}

}  // namespace quern::cuda
