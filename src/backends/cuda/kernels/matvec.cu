// A few rows times a matrix, at the speed of memory.
//
// A unit is one tile of one expert. Each block takes a run of units and deals their slabs out
// evenly to its warps, and each warp streams its slabs through a ring of its own, with no barrier
// until the end. The rings fill, and the rest of the weights travel to L2, while the kernel before
// still runs.
#include <algorithm>

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/slab.cuh"
#include "backends/cuda/kernels/top_experts.cuh"

namespace quern::cuda {
namespace {

using Mode = MatvecParams::Mode;

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarp;
constexpr int kMostPartials = 256;  // of 16 sums each
// Over the whole GPU this must stay well inside L2.
constexpr int kPrefetchBytesPerWarp = 12 << 10;

// About 50 KB in flight for each block, which leaves room for the next kernel's block beside it.
QUERN_SHARED constexpr int ring_depth(Codes codes) {
  const int bits = code_bits(codes);
  return bits == 32 ? 1 : bits == 16 ? 2 : bits > 4 ? 3 : 6;
}

// The division of work and of shared memory.
struct Layout {
  int blocks;
  int outputs;           // tiles to write, for each row of the grid
  int units_per_output;  // `combine` sums one unit for each active expert
  int vectors;           // input rows in shared memory
  int vector_bytes;      // padded, so that eight rows cover all banks
  int pieces;            // of a vector, each loaded by one warp at once
  // Byte offsets; the rings come first.
  int inputs;
  int partials;
  int biases;
  int squares;
  int total;
};

struct KernelParams : MatvecParams {
  Layout layout;
};

Layout lay_out(const Device& device, const MatvecParams& params) {
  const Matrix& matrix = params.matrix;
  const bool dense = params.mode == Mode::dense;
  const int active = params.router.active;
  const int rows_in_block = dense ? params.rows.capacity : 1;
  Layout layout{};
  layout.outputs = matrix.tiles * (params.mode == Mode::spread ? active : 1);
  layout.units_per_output = params.mode == Mode::combine ? active : 1;
  layout.vectors = dense ? rows_in_block : layout.units_per_output;
  layout.vector_bytes = matrix.slabs * kSlabColumns * 2 + 16;
  layout.pieces = ceil_div(matrix.slabs * kSlabColumns, kWarp * 8);

  const int most_outputs = (kMostPartials / rows_in_block - kWarps) / layout.units_per_output;
  const int grid_rows = params.rows.capacity / rows_in_block;
  const int wave = std::max(device.multiprocessors * std::min(grid_rows, 2) / grid_rows, 1);
  layout.blocks = std::min(round_up(ceil_div(layout.outputs, most_outputs), wave), layout.outputs);

  const int units = ceil_div(layout.outputs, layout.blocks) * layout.units_per_output;
  constexpr int kTileSumBytes = kTileRows * sizeof(float);
  layout.inputs = kWarps * ring_depth(matrix.format.codes) * matrix.format.slab_bytes;
  layout.partials = layout.inputs + layout.vectors * layout.vector_bytes;
  layout.biases = layout.partials + (units + kWarps) * rows_in_block * kTileSumBytes;
  layout.squares = layout.biases + units * kTileSumBytes;
  layout.total = layout.squares + layout.vectors * layout.pieces * sizeof(float);
  return layout;
}

// What does not depend on the encoding: a block's share of the work, its inputs and its outputs.
class Block {
 public:
  QUERN_DEVICE Block(const KernelParams& params, uint8_t* shared)
      : params_(params),
        layout_(params.layout),
        shared_(shared),
        dense_(params.mode == Mode::dense),
        rows_(dense_ ? *params.rows.actual : blockIdx.y < *params.rows.actual) {
    const int share = layout_.outputs / layout_.blocks;
    const int larger = layout_.outputs % layout_.blocks;
    first_unit_ = (blockIdx.x * share + min(blockIdx.x, larger)) * layout_.units_per_output;
    outputs_ = share + (blockIdx.x < larger);
    slabs_per_warp_ = ceil_div(units() * params.matrix.slabs, kWarps);
  }

  QUERN_DEVICE bool has_rows() const { return rows_ > 0; }
  QUERN_DEVICE int units() const { return outputs_ * layout_.units_per_output; }
  QUERN_DEVICE int slabs_per_warp() const { return slabs_per_warp_; }

  QUERN_DEVICE void choose() {
    if (!dense_) choice_ = choose_experts(params_.router, blockIdx.y);
  }

  // Units are numbered within the block. Whole warps call these.
  QUERN_DEVICE const uint8_t* weights(int unit) const {
    return params_.matrix.tile(expert(unit), tile(unit));
  }

  // Where this lane points ldmatrix for the first slab of a unit.
  QUERN_DEVICE uint32_t input_address(int unit) const {
    const int vector =
        params_.mode == Mode::combine ? rank(unit) : min(lane_index() % 8, rows_ - 1);
    return shared_address(shared_ + layout_.inputs) + vector * layout_.vector_bytes +
           lane_index() / 8 * 16;
  }

  // The copies join the next group that is committed.
  QUERN_DEVICE void copy_biases() const {
    if (params_.epilogue.bias == nullptr) return;
    for (int first = warp_index() * 8; first < units(); first += kThreads / 4) {
      const int unit = first + fragment_row();
      const float* bias =
          params_.epilogue.bias + (expert(unit) * params_.matrix.tiles + tile(unit)) * kTileRows;
      if (unit < units())
        copy_async(shared_address(biases(unit) + 2 * fragment_pair()), bias + 4 * fragment_pair());
    }
  }

  QUERN_DEVICE void prefetch_gain() const {
    const float* gain = params_.norm.gain;
    if (gain != nullptr && threadIdx.x * 32 < params_.matrix.columns)
      prefetch_line(gain + threadIdx.x * 32);
  }

  // A norm's gain is applied here and its division at the end, which saves a pass and a barrier.
  QUERN_DEVICE void load_inputs() const {
    const int vectors = dense_ ? rows_ : layout_.vectors;
    const int columns = params_.matrix.columns;
    const bool plain_copy = !params_.input.f32 && params_.norm.gain == nullptr;
    for (int piece = warp_index(); piece < vectors * layout_.pieces; piece += kWarps) {
      const int vector = piece / layout_.pieces;
      const int column = (piece % layout_.pieces * kWarp + lane_index()) * 8;
      const int64_t index =
          int64_t{blockIdx.y * layout_.vectors + vector} * columns + min(column, columns - 8);
      uint8_t* target = shared_ + layout_.inputs + vector * layout_.vector_bytes + column * 2;
      const bool in_vector = column < params_.matrix.slabs * kSlabColumns;
      if (plain_copy) {
        if (in_vector)
          copy_async(shared_address(target), static_cast<const Bf16*>(params_.input.data) + index,
                     column < columns);
        continue;
      }
      float square = 0;
      uint4 packed = {};
      if (column < columns) packed = gained(index, column, square);
      if (in_vector) *reinterpret_cast<uint4*>(target) = packed;
      square = warp_sum(square);
      if (lane_index() == 0) squares()[piece] = square;
    }
    if (plain_copy) {
      commit_copies();
      await_copies<0>();
    }
  }

  // Each unit that a warp touches gets an entry of its own: unit + warp never repeats.
  QUERN_DEVICE void store_partial(int unit, int warp, const float (&sums)[4]) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = 2 * fragment_pair() + i;
      if (row < rows_) partial(unit + warp, row)[fragment_row()] = {sums[i], sums[2 + i]};
    }
  }

  // Loaded before the streaming, to hide its latency.
  QUERN_DEVICE float2 first_residual() const {
    const Item first = item(threadIdx.x);
    return first.output < outputs_ ? writer(first).residual(output_row(first)) : float2{};
  }

  QUERN_DEVICE void finish(float sum_scale, float2 residual) const {
    // Whole warps go round together, because they hand each other the experts' weights.
    for (int index = threadIdx.x; index - lane_index() < outputs_ * rows_ * 8; index += kThreads) {
      const Item at = item(index);
      const bool present = at.output < outputs_;
      const float scale = present ? sum_scale * norm_factor(at.row) : 0;
      float2 total = {};
      for (int i = 0; i < layout_.units_per_output; ++i) {
        const float weight =
            params_.mode == Mode::combine ? __shfl_sync(kAllLanes, choice_.weight, i) : 1;
        if (!present) continue;
        const int unit = at.output * layout_.units_per_output + i;
        const float2 sums = unit_sums(unit, at);
        const float2 bias = params_.epilogue.bias != nullptr ? biases(unit)[at.pair] : float2{};
        total = {total.x + weight * (sums.x * scale + bias.x),
                 total.y + weight * (sums.y * scale + bias.y)};
      }
      if (!present) continue;
      const PairWriter out = writer(at);
      out.write(output_row(at), total,
                index == threadIdx.x ? residual : out.residual(output_row(at)));
    }
  }

 private:
  // One pair of outputs in one row.
  struct Item {
    int output;
    int row;
    int pair;
  };
  QUERN_DEVICE Item item(int index) const {
    return {index / 8 / rows_, index / 8 % rows_, index % 8};
  }

  QUERN_DEVICE int rank(int unit) const {
    return static_cast<unsigned>(first_unit_ + unit) % params_.router.active;
  }
  QUERN_DEVICE int tile(int unit) const {
    return static_cast<unsigned>(first_unit_ + unit) / params_.router.active;
  }
  QUERN_DEVICE int expert(int unit) const {
    return __shfl_sync(kAllLanes, choice_.expert, rank(unit));
  }

  QUERN_DEVICE PairWriter writer(const Item& at) const {
    return {params_.epilogue, tile(at.output * layout_.units_per_output), at.pair};
  }
  QUERN_DEVICE int output_row(const Item& at) const {
    if (params_.mode == Mode::spread) return blockIdx.y * params_.router.active + rank(at.output);
    return blockIdx.y + at.row;
  }

  QUERN_DEVICE float2* partial(int entry, int row) const {
    return reinterpret_cast<float2*>(shared_ + layout_.partials) +
           (entry * rows_ + row) * (kTileRows / 2);
  }
  QUERN_DEVICE float2* biases(int unit) const {
    return reinterpret_cast<float2*>(shared_ + layout_.biases) + unit * (kTileRows / 2);
  }
  QUERN_DEVICE float* squares() const {
    return reinterpret_cast<float*>(shared_ + layout_.squares);
  }

  QUERN_DEVICE uint4 gained(int64_t index, int column, float& square) const {
    float4 x[2];
    float4 gain[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      x[i] = load4(params_.input, index + 4 * i);
      gain[i] = params_.norm.gain != nullptr
                    ? reinterpret_cast<const float4*>(params_.norm.gain + column)[i]
                    : float4{1, 1, 1, 1};
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
      square += x[i].x * x[i].x + x[i].y * x[i].y + x[i].z * x[i].z + x[i].w * x[i].w;
    return {
        pack(x[0].x * gain[0].x, x[0].y * gain[0].y), pack(x[0].z * gain[0].z, x[0].w * gain[0].w),
        pack(x[1].x * gain[1].x, x[1].y * gain[1].y), pack(x[1].z * gain[1].z, x[1].w * gain[1].w)};
  }

  QUERN_DEVICE float norm_factor(int row) const {
    if (params_.norm.gain == nullptr) return 1;
    float sum = 0;
    for (int piece = 0; piece < layout_.pieces; ++piece)
      sum += squares()[row * layout_.pieces + piece];
    return rsqrtf(__fdividef(sum, params_.matrix.columns) + params_.norm.epsilon);
  }

  QUERN_DEVICE float2 unit_sums(int unit, const Item& at) const {
    const unsigned slabs = params_.matrix.slabs;
    const int last_warp = ((unit + 1) * slabs - 1) / slabs_per_warp_;
    float2 sums = {};
    for (int warp = unit * slabs / slabs_per_warp_; warp <= last_warp; ++warp) {
      const float2 part = partial(unit + warp, at.row)[at.pair];
      sums = {sums.x + part.x, sums.y + part.y};
    }
    return sums;
  }

  const KernelParams& params_;
  const Layout& layout_;
  uint8_t* shared_;
  bool dense_;
  int rows_;
  int first_unit_;
  int outputs_;
  int slabs_per_warp_;
  Choice choice_;
};

// One warp's run of slabs, on its way through the warp's ring.
template <Codes C>
class Stream {
 public:
  QUERN_DEVICE Stream(const Block& block, const Matrix& matrix, uint8_t* shared)
      : block_(block),
        matrix_(matrix),
        slab_bytes_(slab_bytes_of<C>(matrix.format)),
        warp_(warp_index()),
        ring_(shared + warp_ * kDepth * slab_bytes_),
        first_(warp_ * block.slabs_per_warp()),
        count_(min(block.slabs_per_warp(), block.units() * matrix.slabs - first_)) {}

  QUERN_DEVICE void fill() {
    unrequested_ = count_;
    source_unit_ = first_ / matrix_.slabs;
    seek(first_ % matrix_.slabs);
#pragma unroll 1
    for (int slot = 0; slot < kDepth; ++slot) request(slot * slab_bytes_);
  }

  // Sends what the ring has no room for toward L2.
  QUERN_DEVICE void prefetch() const {
    int left = min(unrequested_, kPrefetchBytesPerWarp / slab_bytes_);
    const uint8_t* from = source_;
    for (int unit = source_unit_, run = left_in_unit_; left > 0; left -= run, run = matrix_.slabs) {
      if (lane_index() == 0) prefetch_range(from, min(run, left) * slab_bytes_);
      from = block_.weights(++unit);
    }
  }

  QUERN_DEVICE void multiply() {
    int slot = 0;
    int unit = first_ / matrix_.slabs;
    int slab = first_ % matrix_.slabs;
    for (int left = count_; left > 0; ++unit, slab = 0) {
      const int run = min(left, matrix_.slabs - slab);
      left -= run;
      uint32_t input = block_.input_address(unit) + slab * kSlabColumns * 2;
      float sums[4] = {};
#pragma unroll 1
      for (int i = 0; i < run; ++i, input += kSlabColumns * 2) {
        await_copies<kDepth - 1>();
        __syncwarp();
        const SlabReader<C> reader(ring_ + slot, matrix_.format.scales);
        uint32_t x[2][4];
        load_matrices(x[0], input);
        load_matrices(x[1], input + kSlabColumns);
        __syncwarp();
        request(slot);
        slot = slot + slab_bytes_ == kDepth * slab_bytes_ ? 0 : slot + slab_bytes_;
#pragma unroll
        for (int step = 0; step < kSlabSteps; ++step) {
          Fragment<C> weights;
          reader.unpack(step, weights);
          mma(sums, weights, x[step / 2][step % 2 * 2], x[step / 2][step % 2 * 2 + 1]);
        }
      }
      block_.store_partial(unit, warp_, sums);
    }
  }

 private:
  static constexpr int kDepth = ring_depth(C);

  QUERN_DEVICE void seek(int slab) {
    source_ = block_.weights(source_unit_) + slab * slab_bytes_ + lane_index() * 16;
    left_in_unit_ = matrix_.slabs - slab;
  }

  QUERN_DEVICE void request(int slot) {
    if (unrequested_ > 0) {
      --unrequested_;
      copy_slab_async<C>(shared_address(ring_) + lane_index() * 16 + slot, source_, slab_bytes_);
      source_ += slab_bytes_;
      if (--left_in_unit_ == 0) {
        ++source_unit_;
        seek(0);
      }
    }
    commit_copies();
  }

  const Block& block_;
  const Matrix& matrix_;
  int slab_bytes_;
  int warp_;
  uint8_t* ring_;
  int first_;
  int count_;
  // The next slab to request.
  const uint8_t* source_;
  int source_unit_;
  int left_in_unit_;
  int unrequested_;
};

template <Codes C>
__global__ __launch_bounds__(kThreads, code_bits(C) == 32 ? 1 : 2) void matvec_kernel(
    const __grid_constant__ KernelParams params, uint64_t* stamp) {
  extern __shared__ __align__(128) uint8_t shared[];
  Block block(params, shared);
  if (!block.has_rows()) return await_inputs(stamp);
  Stream<C> stream(block, params.matrix, shared);

  // Only the first product of a mixture has to wait before it knows its weights.
  const bool weights_known = params.mode != Mode::spread;
  block.prefetch_gain();
  if (!weights_known) await_inputs(stamp);
  block.choose();
  block.copy_biases();
  stream.fill();
  if (weights_known) {
    stream.prefetch();
    await_inputs(stamp);
  }

  const float2 residual = block.first_residual();
  block.load_inputs();
  __syncthreads();
  stream.multiply();
  await_copies<0>();
  __syncthreads();
  block.finish(kSumScale<C>, residual);
}

}  // namespace

bool matvec_fits(const Device& device, const MatvecParams& params) {
  return params.rows.capacity <= MatvecParams::kMostRows &&
         lay_out(device, params).total <= device.shared_bytes;
}

void matvec(const Launch& launch, const MatvecParams& params) {
  const KernelParams full{params, lay_out(launch.device, params)};
  const dim3 grid(full.layout.blocks, params.mode == Mode::dense ? 1 : params.rows.capacity);
  with_codes(params.matrix.format.codes, [&](auto codes) {
    launch_kernel(launch, matvec_kernel<codes.value>, grid, kThreads, full.layout.total, full);
  });
}

}  // namespace quern::cuda
