#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/setup.h"
#include "base/page_buffer.h"
#include "base/progress.h"

namespace quern::cpu {

/// A repacked weight: the panels of each of its matrices, one after another.
struct Matrix {
  Layout layout;
  int rows = 0;
  int panels = 0;  // in one matrix
  int64_t panel_bytes = 0;
  float multiplier = 1;
  uint8_t* data = nullptr;

  uint8_t* panel(int64_t matrix, int64_t index) const {
    return data + (matrix * panels + index) * panel_bytes;
  }
};

/// A program's weights as the kernels read them, shared by all its plans. Embedding tables stay in
/// their files.
class Weights {
 public:
  Weights(const Setup& setup, const Progress& progress);
  static int64_t bytes(const Setup& setup);

  const Matrix& matrix(WeightId id) const { return matrices_[id]; }
  /// Any weight but a matrix or a table, unpacked; null for none.
  const float* floats(std::optional<WeightId> id) const {
    return id ? floats_[*id].data() : nullptr;
  }
  Normalization normalization(const std::optional<RmsNorm>& norm) const {
    return norm ? Normalization{floats(norm->gain), norm->epsilon} : Normalization{};
  }
  /// One panel of one of a projection's matrices, to meet `operand`.
  PanelProduct product(const Projection& projection, int index, int panel,
                       const uint8_t* operand) const;

 private:
  void repack(const Setup& setup, const Progress& progress);

  PageBuffer memory_;
  std::vector<Matrix> matrices_;            // by WeightId
  std::vector<std::vector<float>> floats_;  // by WeightId
};

}  // namespace quern::cpu
