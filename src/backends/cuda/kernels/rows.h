// The ops that work row by row, for when they are not fused into a larger kernel.
#pragma once

#include "backends/cuda/kernels/launch.h"
#include "backends/gpu/step.h"
#include "graph/ops.h"

namespace quern::cuda {

struct NormParams {
  const float* gain = nullptr;  // null: no norm
  float epsilon = 0;
};

struct RopeParams {
  const float* frequencies = nullptr;  // null: no rotation
  float magnitude = 1;
  bool by_coordinates = false;
  int axis_ends[kAxes - 1] = {};
};

/// factor * (left + norm(right)).
struct Sum {
  Operand left;  // may be absent
  Operand right;
  NormParams norm;
  float factor = 1;
  Operand output;
};

struct NormalizeParams {
  static constexpr int kLongestRun = 12288;

  RowCount rows;
  int width = 0;
  int run = 0;  // the columns that a norm spans
  Sum sum;
  // These make its norm a layer norm.
  bool centered = false;
  const float* bias = nullptr;
  // A norm of the sum.
  NormParams next;
  Operand next_output;

  Bounds bounds;  // of the last output
};
void normalize(const Launch& launch, const NormalizeParams& params);

struct MapParams {
  Step step;
  RowCount rows;  // of the output
  int width = 0;
  Operand input;
  Operand second;  // the up half of an activation, the other term or factor, or the supplied rows
  int second_width = 0;  // 0 when it has one row for all
  int second_column = 0;
  Operand output;
  int run = 0;  // the columns that a gain or a rotation spans
  const float* gain = nullptr;
  const float* bias = nullptr;
  RopeParams rope;
  Glu activation;
  Function function = Function::relu;
  Modulation::Form form = Modulation::Form::one_plus;
  int port = 0;
  Bounds bounds;
  float factor = 1;
  float cap = 0;  // 0: none
};
void rotate(const Launch& launch, const MapParams& params);
void activate(const Launch& launch, const MapParams& params);
void apply(const Launch& launch, const MapParams& params);
void affine(const Launch& launch, const MapParams& params);
/// factor * (input + second).
void add(const Launch& launch, const MapParams& params);
void multiply(const Launch& launch, const MapParams& params);
void modulate(const Launch& launch, const MapParams& params);
/// Scales and clamps. By default this only changes the precision.
void scale(const Launch& launch, const MapParams& params);
void soft_cap(const Launch& launch, const MapParams& params);
void narrow(const Launch& launch, const MapParams& params);
/// Supplied rows that are not f32 are bytes.
void supply(const Launch& launch, const MapParams& params);

struct PoolParams {
  Step step;
  RowCount rows;  // of the output
  int width = 0;
  Operand input;
  Pooling pooling = Pooling::mean;
  Operand output;
  int output_width = 0;
  int output_column = 0;
};
void pool(const Launch& launch, const PoolParams& params);

struct ConvolveParams {
  Step step;
  RowCount rows;
  StripKernel kernel;
  Operand input;
  int input_width = 0;
  const float* weights = nullptr;
  Operand output;
  int output_width = 0;
};
void convolve(const Launch& launch, const ConvolveParams& params);

}  // namespace quern::cuda
