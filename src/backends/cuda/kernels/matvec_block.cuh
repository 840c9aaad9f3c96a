// How `matvec` divides its work between blocks, and a block's shared memory.
#pragma once

#include <algorithm>

#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/stages.cuh"

namespace quern::cuda::matvec_parts {

using Mode = MatvecParams::Mode;

constexpr int kWorkers = 15;
constexpr int kThreads = (kWorkers + 1) * kWarp;
constexpr int kMostStages = 4;
constexpr int kPairs = kTileRows / 2;
constexpr int kSlabInputBytes = kSlabColumns * 2;

/// The slabs that a worker takes from each stage, which makes a stage about 30 KB.
QUERN_SHARED constexpr int slabs_per_worker(Codes codes) {
  const int bits = code_bits(codes);
  return bits <= 4 ? 3 : bits <= 8 ? 2 : 1;
}

/// Shared memory starts with this. Then come the inputs, the biases, and the stages, each with the
/// workers' sums, [rows][worker][pair], behind its slabs.
struct alignas(128) Header {
  StageBarriers barriers;
  float squares[MatvecParams::kMostRows][kWorkers + 1];  // of the inputs that each worker loaded
  float branch_squares[kWorkers + 1];                    // likewise, of a sum's right term
};

struct Layout {
  int blocks;
  int outputs;           // tiles to write: in all, or with experts for each row
  int units_per_output;  // `combine` sums one unit for each active expert
  int vector_bytes;      // of an input row, padded so that eight rows cover all banks
  int stage_slabs;
  int stage_bytes;
  int stages;      // 0 if none fits
  bool fits_ring;  // no block has to refill a stage
                   // Byte offsets.
  int biases;
  int ring;
};

struct KernelParams : MatvecParams {
  Layout layout;
};

inline Layout lay_out(const Device& device, const MatvecParams& params) {
  const Matrix& matrix = params.matrix;
  // With experts, the rows divide the blocks between them.
  const int block_rows = params.mode == Mode::dense ? params.rows.capacity : 1;
  Layout layout{};
  layout.outputs = matrix.tiles * (params.mode == Mode::spread ? params.router.active : 1);
  const int teams = params.rows.capacity / block_rows;
  layout.blocks = std::clamp(device.multiprocessors, teams, teams * layout.outputs);
  layout.units_per_output = params.mode == Mode::combine ? params.router.active : 1;
  layout.vector_bytes = matrix.slabs * kSlabInputBytes + 16;
  layout.biases = sizeof(Header) + block_rows * layout.units_per_output * layout.vector_bytes;
  const int most_units = ceil_div(layout.outputs, layout.blocks / teams) * layout.units_per_output;
  const int biased_units = params.epilogue.bias != nullptr ? most_units : 0;
  layout.ring = round_up<int>(layout.biases + biased_units * kPairs * sizeof(float2), 128);
  layout.stage_slabs = std::min(kWorkers * slabs_per_worker(matrix.format.codes), matrix.slabs);
  layout.stage_bytes = round_up<int>(layout.stage_slabs * matrix.format.slab_bytes +
                                         block_rows * kWorkers * kPairs * sizeof(float2),
                                     128);
  // Half of the shared memory leaves room for the next kernel to fill its own ring.
  const int in_half = (device.shared_bytes / 2 - 1024 - layout.ring) / layout.stage_bytes;
  const int in_all = (device.shared_bytes - layout.ring) / layout.stage_bytes;
  layout.stages = std::clamp(device.overlap && in_half >= 2 ? in_half : in_all, 0, kMostStages);
  layout.fits_ring = most_units * ceil_div(matrix.slabs, layout.stage_slabs) <= layout.stages;
  return layout;
}

/// What both kinds of warp know of their block.
struct Block {
  const KernelParams& params;
  uint8_t* shared;
  int first_row;
  int rows;
  int first_unit;
  int units;

  QUERN_DEVICE Block(const KernelParams& all, uint8_t* memory) : params(all), shared(memory) {
    const Layout& layout = params.layout;
    const int actual = *params.rows.actual;
    const unsigned teams = params.mode == Mode::dense ? 1 : max(actual, 1);
    const unsigned member = blockIdx.x / teams;
    first_row = blockIdx.x - member * teams;
    const unsigned team_size = (gridDim.x - first_row + teams - 1) / teams;
    const unsigned share = layout.outputs / team_size;
    const unsigned larger = layout.outputs - share * team_size;
    first_unit = (member * share + min(member, larger)) * layout.units_per_output;
    units = (share + (member < larger)) * layout.units_per_output;
    rows = params.mode == Mode::dense ? actual : min(actual, 1);
  }

  QUERN_DEVICE Header& header() const { return *reinterpret_cast<Header*>(shared); }
  QUERN_DEVICE uint8_t* vector(int index) const {
    return shared + sizeof(Header) + index * params.layout.vector_bytes;
  }
  QUERN_DEVICE float2* bias(int unit) const {
    return reinterpret_cast<float2*>(shared + params.layout.biases) + unit * kPairs;
  }
  QUERN_DEVICE uint8_t* stage(int index) const {
    return shared + params.layout.ring + index * params.layout.stage_bytes;
  }
  QUERN_DEVICE float2* sums(int stage_index, int row, int worker) const {
    uint8_t* first =
        stage(stage_index) + params.layout.stage_slabs * params.matrix.format.slab_bytes;
    return reinterpret_cast<float2*>(first) + (row * kWorkers + worker) * kPairs;
  }
};

QUERN_DEVICE float norm_factor(const float* squares_by_worker, int columns,
                               const NormParams& norm) {
  float sum = 0;
#pragma unroll
  for (int worker = 0; worker < kWorkers; ++worker) sum += squares_by_worker[worker];
  return rsqrtf(__fdividef(sum, columns) + norm.epsilon);
}

}  // namespace quern::cuda::matvec_parts
