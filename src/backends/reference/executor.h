#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/host_executor.h"

namespace quern {

class ReferenceExecutor final : public HostExecutor {
 public:
  ReferenceExecutor(const Program& program, int threads);

  /// A cache is [pages, kPageSize, key or value, kv_heads, head_size].
  static int64_t cache_floats(const Program& program, const Cache& cache);

 private:
  using Vector = std::span<float>;
  using Vectors = std::vector<Vector>;

  void compute(int plan, int op, const Batch& batch) override;

  void run(const op::Handoff& /*op*/) { hand_off(plan_, op_, *batch_); }

  // In row_ops.cpp.
  void run(const op::Embed& op);
  void run(const op::Supply& op);
  void run(const op::Norm& op);
  void run(const op::Affine& op);
  void run(const op::Rotate& op);
  void run(const op::Activate& op);
  void run(const op::Apply& op);
  void run(const op::Clamp& op);
  void run(const op::Scale& op);
  void run(const op::Multiply& op);
  void run(const op::Modulate& op);
  void run(const op::Add& op);
  void run(const op::Narrow& op);
  void run(const op::Pool& op);

  // In products.cpp.
  void run(const op::Linear& op);
  void run(const op::Convolve& op);
  void run(const op::Attention& op);
  void run(const op::Experts& op);

  // In pictures.cpp.
  void run(const op::Filter& op);
  void run(const op::Enlarge& op);
  void run(const op::GroupNorm& op);
  Vectors pixels(ValueId value, const Raster& raster);

  void store_keys(const op::Attention& op);
  float* cached(int cache, int token, int position) const;
  void project(const Projection& projection, int matrix, const Vectors& inputs,
               const Vectors& outputs) const;
  Vectors rows(ValueId value);
  /// All rows, end to end.
  Vector numbers(ValueId value);
  int token_of(ValueId value, size_t row) const;
  const Weight& weight(WeightId id) const { return program().graph.weights[id]; }

  int threads_;
  std::vector<std::unique_ptr<float[]>> caches_;
  int plan_ = 0;  // of the op at hand
  int op_ = 0;
  const Batch* batch_ = nullptr;  // likewise
};

}  // namespace quern
