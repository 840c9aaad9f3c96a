// One multiplication by a matrix, and the two kinds of kernel that run it.
#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/scheduler.h"
#include "backends/vulkan/weights.h"

namespace quern::vulkan {

struct Product {
  /// Its sums become rows of `width` in `result`, with the stack's bias and bounds.
  Product(Scheduler& scheduler, const Stack& stack, Operand input, RowCount count, Operand result,
          int width);

  /// The stack's rows are gate and up in turn.
  void gate_pairs(const Glu& activation, const Bounds& bounds = {});
  /// The stack's rows are gates, for the columns of `up` from `column` on.
  void gate_other(const Glu& activation, Operand up, int width, int column);
  void add_residual(Operand residual);

  /// The specialization constants of shaders/matrix.glsl and shaders/epilogue.glsl, and then `own`.
  std::vector<uint32_t> constants(const std::vector<uint32_t>& own) const;
  int matrix_rows() const { return matrix.tiles * kTileRows; }
  Operand result() const { return epilogue.destinations[0].result; }

  MatrixLayout layout;
  Matrix matrix;
  Operand source;
  RowCount rows;
  int gate = kUngated;
  Epilogue epilogue{};
  std::string part;
  CostOf cost;
};

/// What a matvec does beside its product.
struct MatvecExtras {
  int mode = kDense;
  std::optional<RmsNorm> norm;
  std::optional<op::Add> sum;
  Router router{};
};

bool runs_as_matvec(const Device& device, int rows);
void add_matvec(Scheduler& scheduler, const Product& product, const MatvecExtras& extras);

/// Which rows a tiled product multiplies, if not simply all.
struct GemmRows {
  std::optional<Windows> windows;
  const RowBlock* blocks = nullptr;
  int block_count = 0;
  int block_rows = 0;
};

/// The height of blocks that suits an expert with about this many rows.
int block_rows_for(int rows);
void add_gemm(Scheduler& scheduler, const Product& product, const GemmRows& rows = {});

}  // namespace quern::vulkan
