#pragma once

#include "backends/cuda/kernels/matvec_block.cuh"

namespace quern::cuda::matvec_parts {

/// Inputs go to shared memory as bf16, eight columns to a thread. A norm's gain is applied here and
/// its division at the end, which saves a pass and a barrier.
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

}  // namespace quern::cuda::matvec_parts
