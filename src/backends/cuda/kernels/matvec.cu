// A few rows times a matrix, at the speed of memory.
//
// A unit is one tile of one expert, and each block takes a run of units. Unpacking four-bit weights
// as fast as they arrive takes most of a multiprocessor's instruction slots, so fifteen warps do
// nothing else. The sixteenth routes, fills the ring of stages, adds up their sums and writes the
// results. The ring fills while the kernel before still runs.
#include <algorithm>

#include "backends/cuda/kernels/epilogue.cuh"

#include "backends/cuda/kernels/slab.cuh"
#include "backends/cuda/kernels/stages.cuh"
#include "backends/cuda/kernels/top_experts.cuh"

namespace quern::cuda {
namespace {

using Mode = MatvecParams::Mode;

constexpr int kWorkers = 15;
constexpr int kThreads = (kWorkers + 1) * kWarp;
constexpr int kMostStages = 4;
constexpr int kPairs = kTileRows / 2;
constexpr int kSlabInputBytes = kSlabColumns * 2;

// The slabs that a worker takes from each stage, which makes a stage about 30 KB.
QUERN_SHARED constexpr int slabs_per_worker(Codes codes) {
  const int bits = code_bits(codes);
  return bits <= 4 ? 3 : bits <= 8 ? 2 : 1;
}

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

// Shared memory starts with this. Then come the inputs, the biases, and the stages, each with the
// workers' sums, [rows][worker][pair], behind its slabs.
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

Layout lay_out(const Device& device, const MatvecParams& params) {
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

// What both kinds of warp know of their block.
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

// Inputs go to shared memory as bf16, eight columns to a thread. A norm's gain is applied here and
// its division at the end, which saves a pass and a barrier.
class InputLoader {
 public:
  QUERN_DEVICE explicit InputLoader(const Block& block)
      : block_(block),
        params_(block.params),
        vectors_(block.rows * params_.layout.units_per_output) {
    load_gain(first_column());
    if (sums()) load_gain(params_.sum.norm, first_column(), branch_gain_);
  }

  QUERN_DEVICE void load() {
    if (sums()) return convert_sum();
    if (!params_.input.f32 && params_.norm.gain == nullptr) {
      copy();
    } else {
      for (int vector = 0; vector < vectors_; vector += 2) convert_two(vector);
    }
    meet();
  }

 private:
  static constexpr int kColumnsAtOnce = kWorkers * kWarp * 8;

  QUERN_DEVICE static void meet() {
    asm volatile("bar.sync 1, %0;" ::"n"(kWorkers * kWarp) : "memory");
  }
  QUERN_DEVICE bool sums() const { return params_.sum.right.data != nullptr; }
  QUERN_DEVICE static int first_column() { return threadIdx.x * 8; }
  QUERN_DEVICE bool in_vector(int column) const {
    return column < params_.matrix.slabs * kSlabColumns;
  }
  QUERN_DEVICE bool in_input(int column) const { return column < params_.matrix.columns; }
  QUERN_DEVICE int index(int vector, int column) const {
    return (block_.first_row * vectors_ + vector) * params_.matrix.columns + column;
  }

  QUERN_DEVICE void copy() const {
    for (int column = first_column(); in_vector(column); column += kColumnsAtOnce) {
#pragma unroll 1
      for (int vector = 0; vector < vectors_; ++vector) {
        const Bf16* source = static_cast<const Bf16*>(params_.input.data) +
                             index(vector, in_input(column) ? column : 0);
        copy_async(shared_address(block_.vector(vector)) + column * 2, source, in_input(column));
      }
    }
    commit_copies();
    await_copies<0>();
  }

  QUERN_DEVICE void load_gain(const NormParams& norm, int column, float4 (&gain)[2]) const {
    const bool present = norm.gain != nullptr && in_input(column);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      gain[i] =
          present ? reinterpret_cast<const float4*>(norm.gain + column)[i] : float4{1, 1, 1, 1};
  }
  QUERN_DEVICE void load_gain(int column) { load_gain(params_.norm, column, gain_); }

  QUERN_DEVICE static float squares_of(const float4 (&x)[2]) {
    return sum_of_squares(x[0]) + sum_of_squares(x[1]);
  }
  QUERN_DEVICE void keep(int vector, int column, const float4 (&x)[2]) const {
    store8({block_.vector(vector), false}, column, {x[0] * gain_[0], x[1] * gain_[1]});
  }
  QUERN_DEVICE static void report(float* by_worker, float squares) {
    squares = warp_sum(squares);
    if (lane_index() == 0) by_worker[threadIdx.x / kWarp] = squares;
  }

  // Every block computes the whole sum, and the first also writes it for later kernels.
  QUERN_DEVICE void convert_sum() {
    const Sum& sum = params_.sum;
    float4 left[2] = {};
    float4 right[2] = {};
    if (in_input(first_column())) {
      load8(sum.left, first_column(), left);
      load8(sum.right, first_column(), right);
    }
    const float factor = sum.norm.gain != nullptr ? branch_factor(squares_of(right)) : 1;
    float squares = 0;
#pragma unroll 1
    for (int column = first_column(); in_vector(column); column += kColumnsAtOnce) {
      float4 x[2] = {};
      if (in_input(column)) {
        if (column != first_column()) {
          load8(sum.left, column, left);
          load8(sum.right, column, right);
          load_gain(sum.norm, column, branch_gain_);
          load_gain(column);
        }
#pragma unroll
        for (int i = 0; i < 2; ++i)
          x[i] = (left[i] + right[i] * branch_gain_[i] * factor) * sum.factor;
        if (blockIdx.x == 0) store8(sum.output, column, x);
      }
      squares += squares_of(x);
      keep(0, column, x);
    }
    meet();
    // The steward reads these only once a stage has been released.
    if (params_.norm.gain != nullptr) report(block_.header().squares[0], squares);
  }

  // `squares` are those of this thread's first columns.
  QUERN_DEVICE float branch_factor(float squares) const {
#pragma unroll 1
    for (int column = first_column() + kColumnsAtOnce; in_input(column); column += kColumnsAtOnce) {
      float4 more[2];
      load8(params_.sum.right, column, more);
      squares += squares_of(more);
    }
    report(block_.header().branch_squares, squares);
    meet();
    return norm_factor(block_.header().branch_squares, params_.matrix.columns, params_.sum.norm);
  }

  // Two vectors at once, so that their loads overlap.
  QUERN_DEVICE void convert_two(int first) {
    float squares[2] = {};
#pragma unroll 1
    for (int column = first_column(); in_vector(column); column += kColumnsAtOnce) {
      if (column != first_column() || (first > 0 && in_vector(kColumnsAtOnce))) load_gain(column);
      float4 x[2][2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (first + i < vectors_ && in_input(column))
          load8(params_.input, index(first + i, column), x[i]);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (first + i == vectors_) break;
        squares[i] += squares_of(x[i]);
        keep(first + i, column, x[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (first + i < vectors_) report(block_.header().squares[first + i], squares[i]);
    }
  }

  const Block& block_;
  const KernelParams& params_;
  int vectors_;
  float4 gain_[2];
  float4 branch_gain_[2];
};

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

// The sixteenth warp. When it writes, a lane has one pair of the tile in rows r and r + 4.
class Steward {
 public:
  QUERN_DEVICE explicit Steward(const Block& block)
      : block_(block),
        params_(block.params),
        wanted_(block.first_unit, params_.router.active),
        first_(wanted_),
        unrequested_(block.units) {}

  QUERN_DEVICE void fill_ring() {
    if (params_.mode != Mode::dense) choice_ = choose_experts(params_.router, block_.first_row);
#pragma unroll 1
    for (int stage = 0; stage < params_.layout.stages; ++stage) {
      request(stage);
      if (stage == 0) request_biases();
    }
  }

  QUERN_DEVICE void finish_outputs(float sum_scale) {
    const int lane_row = lane_index() / kPairs;
    const int pair = lane_index() % kPairs;
    Unit unit = first_;
    start_next_kernel_if_due();
    if (block_.rows == 1 && params_.mode != Mode::combine) return finish_lone_row(sum_scale);

#pragma unroll 1
    for (int done = 0; done < block_.units; done += params_.layout.units_per_output) {
      const PairWriter writer(params_.epilogue, unit.tile, pair);
      const int first_row = params_.mode == Mode::spread
                                ? block_.first_row * params_.router.active + unit.rank
                                : block_.first_row + lane_row;
      float2 operands[2] = {};
      float2 totals[2] = {};
      for_each_row([&](int i) { operands[i] = writer.operands(first_row + 4 * i); });
#pragma unroll 1
      for (int part = 0; part < params_.layout.units_per_output; ++part, advance(unit)) {
        const float weight =
            params_.mode == Mode::combine ? __shfl_sync(kAllLanes, choice_.weight, part) : 1;

        float2 sums[2] = {};
        drain_unit([&] {
          for_each_row([&](int i) {
            const float2* parts = block_.sums(at_.stage, lane_row + 4 * i, 0) + pair;
#pragma unroll
            for (int worker = 0; worker < kWorkers; ++worker) sums[i] += parts[worker * kPairs];
          });
        });
        if (done + part == 0) {
          for_each_row([&](int i) { scales_[i] = sum_scale * input_factor(lane_row + 4 * i); });
          await_biases();
        }
        const float2 offsets = bias(done + part, pair);
        for_each_row([&](int i) { totals[i] += (sums[i] * scales_[i] + offsets) * weight; });
      }
      for_each_row([&](int i) { writer.write(first_row + 4 * i, totals[i], operands[i]); });
    }
  }

 private:
  struct Unit {
    int tile;
    int rank;

    QUERN_DEVICE Unit(unsigned index, unsigned active)
        : tile(index / active), rank(index % active) {}
  };

  // Writing a unit takes a warp longer than multiplying it takes the workers. With one row, each
  // quarter of the warp keeps the sums of a unit, and four are written together.
  QUERN_DEVICE void finish_lone_row(float sum_scale) {
    constexpr int kQuarters = kWarp / kPairs;
    const int quarter = lane_index() / kPairs;
    const int pair = lane_index() % kPairs;
#pragma unroll 1
    for (int done = 0; done < block_.units; done += kQuarters) {
      const int count = min(block_.units - done, kQuarters);
      const int mine = done + min(quarter, count - 1);
      const Unit unit(block_.first_unit + mine, params_.router.active);
      const PairWriter writer(params_.epilogue, unit.tile, pair);
      const int row = block_.first_row * params_.router.active + unit.rank;
      const float2 operands = writer.operands(row);
      float2 kept = {};
#pragma unroll 1
      for (int i = 0; i < count; ++i) {
        float2 sum = {};
        drain_unit([&] {
#pragma unroll
          for (int worker = 0; worker < kWorkers; worker += kQuarters) {
            if (worker + quarter < kWorkers)
              sum += block_.sums(at_.stage, 0, worker + quarter)[pair];
          }
        });
#pragma unroll
        for (int distance = kPairs; distance < kWarp; distance *= 2)
          sum += float2{__shfl_xor_sync(kAllLanes, sum.x, distance),
                        __shfl_xor_sync(kAllLanes, sum.y, distance)};
        if (i == quarter) kept = sum;
      }
      await_biases();
      if (quarter < count)
        writer.write(row, kept * (sum_scale * input_factor(0)) + bias(mine, pair), operands);
    }
  }

  QUERN_DEVICE static void await_biases() {
    await_copies<0>();
    __syncwarp();
  }
  QUERN_DEVICE float2 bias(int unit, int pair) const {
    return params_.epilogue.bias != nullptr ? block_.bias(unit)[pair] : float2{};
  }

  QUERN_DEVICE void advance(Unit& unit) const {
    if (++unit.rank < params_.router.active) return;
    unit.rank = 0;
    ++unit.tile;
  }
  QUERN_DEVICE int expert(const Unit& unit) const {
    return __shfl_sync(kAllLanes, choice_.expert, unit.rank);
  }

  template <typename Use>
  QUERN_DEVICE void for_each_row(Use use) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (lane_index() / kPairs + 4 * i < block_.rows) use(i);
    }
  }

  QUERN_DEVICE void request(int stage) {
    if (unrequested_ == 0) return;
    const Matrix& matrix = params_.matrix;
    const int slabs = min(params_.layout.stage_slabs, matrix.slabs - wanted_slab_);
    const uint8_t* source =
        matrix.tile(expert(wanted_), wanted_.tile) + wanted_slab_ * matrix.format.slab_bytes;
    block_.header().barriers.fill(stage, shared_address(block_.stage(stage)), source,
                                  slabs * matrix.format.slab_bytes);
    wanted_slab_ += slabs;
    if (wanted_slab_ < matrix.slabs) return;
    wanted_slab_ = 0;
    --unrequested_;
    advance(wanted_);
  }

  // A multiprocessor's copies are served in order, so the next kernel's must not get ahead of ours.
  // It takes about two units to start, and must be placed before the blocks with least work end.
  QUERN_DEVICE void start_next_kernel_if_due() const {
    if (unrequested_ <= 2 + block_.units / 10) let_next_kernel_start();
  }

  // All at once: while memory is busy, a load from it takes longer than a unit.
  QUERN_DEVICE void request_biases() const {
    if (params_.epilogue.bias == nullptr) return;
    const unsigned active = params_.router.active;
#pragma unroll 1
    for (int first = 0; first < block_.units; first += 8) {
      const int index = first + fragment_row();
      const Unit unit(block_.first_unit + index, active);
      const float* bias =
          params_.epilogue.bias + (expert(unit) * params_.matrix.tiles + unit.tile) * kTileRows;
      if (index < block_.units)
        copy_async(shared_address(block_.bias(index) + 2 * fragment_pair()),
                   bias + 4 * fragment_pair());
    }
    commit_copies();
  }

  // Refills each of a unit's stages as the workers leave it, and has `take_sums` read what they
  // left in the last.
  template <typename TakeSums>
  QUERN_DEVICE void drain_unit(TakeSums take_sums) {
#pragma unroll 1
    for (int left = params_.matrix.slabs; left > 0; at_.advance(params_.layout.stages)) {
      block_.header().barriers.await_drained(at_);
      left -= params_.layout.stage_slabs;
      if (left <= 0) take_sums();
      request(at_.stage);
      start_next_kernel_if_due();
    }
  }

  QUERN_DEVICE float input_factor(int row) const {
    if (params_.norm.gain == nullptr) return 1;
    return norm_factor(block_.header().squares[row], params_.matrix.columns, params_.norm);
  }

  const Block& block_;
  const KernelParams& params_;
  Choice choice_;
  Unit wanted_;  // what `request` asks for next
  Unit first_;
  int wanted_slab_ = 0;

  int unrequested_;
  StageBarriers::Cursor at_;
  float scales_[2] = {};
};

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
