#pragma once

#include <cstdint>
#include <vector>

#include "base/weight.h"

namespace quern::conformance {

/// Test data that is the same on every machine.
class Random {
 public:
  uint64_t bits();
  int below(int limit) { return static_cast<int>(bits() % limit); }
  float between(float low, float high);
  /// 0 to count - 1 in some order.
  std::vector<int32_t> permutation(int count);

  /// F32 values, for gains, biases and sinks.
  Weight uniform(int rows, int columns, float low, float high);
  /// Valid blocks of any encoding, scaled so that a product is about as large as its input.
  Weight matrix(const Encoding& encoding, int rows, int columns, int matrices = 1);
  /// A convolution's weight, for `outputs` sums of `terms` terms that are about as large as those.
  Weight taps(int terms, int outputs);
  /// Values of about unit size that neither bf16 nor int8 blocks need to round.
  std::vector<float> exact_values(int rows, int columns);

 private:
  Weight scaled_matrix(const Encoding& encoding, int rows, int columns, int matrices, float scale);
  void write_scales(const Encoding& encoding, float scale, uint8_t* scale_at, uint8_t* offset_at);

  uint64_t state_ = 0;
};

/// A BF16 matrix of `values`.
Weight bf16_weight(int rows, const std::vector<float>& values);

constexpr Encoding kBf16{Type::bf16};
constexpr Encoding kMlx4{Type::affine, 4, 64, Type::bf16};

/// All that files can hold, with MLX's at each width, group and scale type.
std::vector<Encoding> every_encoding();

}  // namespace quern::conformance
