#pragma once

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/matvec_block.cuh"
#include "backends/cuda/kernels/top_experts.cuh"

namespace quern::cuda::matvec_parts {

/// The sixteenth warp. When it writes, a lane has one pair of the tile in rows r and r + 4.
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

}  // namespace quern::cuda::matvec_parts
