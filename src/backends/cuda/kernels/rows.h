// The ops that work row by row, for when they are not fused into a larger kernel.
#pragma once

#include "backends/cuda/kernels/matrix.h"
#include "backends/cuda/kernels/step.h"
#include "graph/ops.h"

namespace quern::cuda {

struct NormParams {
  const float* gain = nullptr;  // null: no norm
  float epsilon = 0;
};

struct RopeParams {
  const float* frequencies = nullptr;  // null: no rotation
  float magnitude = 1;
};

struct RowParams {
  Step step;
  RowCount rows;  // of the output
  int width = 0;
  Operand input;
  Operand second;  // the up half of an activation, or the other term of a sum
  Operand output;
  int head_size = 0;  // the columns that a norm or a rotation spans
  NormParams norm;
  RopeParams rope;
  Glu activation;
  float factor = 1;
  float cap = 0;  // 0: none
};
void normalize(const Launch& launch, const RowParams& params);
void rotate(const Launch& launch, const RowParams& params);
void activate(const Launch& launch, const RowParams& params);
void add(const Launch& launch, const RowParams& params);
/// With a factor of 1, this only changes the precision.
void scale(const Launch& launch, const RowParams& params);
void narrow(const Launch& launch, const RowParams& params);

struct EmbedParams {
  Step step;
  int row_capacity = 0;
  const int32_t* previous_draws = nullptr;
  Matrix table;
  Operand output;
};
void embed(const Launch& launch, const EmbedParams& params);

}  // namespace quern::cuda
