#pragma once

#include "backends/cuda/kernels/matrix.h"
#include "backends/gpu/step.h"

namespace quern::cuda {

struct EmbedParams {
  Step step;
  RowCount rows;
  int axis = -1;  // -1: by id
  const int32_t* previous_draws = nullptr;
  Matrix table;
  Operand output;
};
void embed(const Launch& launch, const EmbedParams& params);

/// The rows of a mapped table, which the host has looked up and sent with the step.
struct UnpackParams {
  RowCount rows;
  int width = 0;
  const uint8_t* source = nullptr;  // as `copy_row` writes them
  Encoding encoding;
  Scheme scheme;
  RowSize row_size;
  Operand output;
};
void unpack_rows(const Launch& launch, const UnpackParams& params);

}  // namespace quern::cuda
