// The ops that see a value as one picture, filters aside.
#pragma once

#include "backends/cuda/kernels/launch.h"
#include "graph/ops.h"

namespace quern::cuda {

struct EnlargeParams {
  Raster raster;  // of the input
  int channels = 0;
  Operand input;
  Operand output;
};
void enlarge(const Launch& launch, const EnlargeParams& params);

struct GroupNormParams {
  static constexpr int kMostChannels = 1024;

  int pixels = 0;
  int channels = 0;
  int groups = 0;
  Operand input;
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  bool silu = false;
  Operand output;
  unsigned* arrivals = nullptr;
  // [groups][2]: each one's mean and reciprocal deviation. Then the same again for each block, with
  // its sum and its sum of squares.
  float* moments = nullptr;
};
inline int group_norm_blocks(const Device& device) {
  return 4 * device.multiprocessors;
}
void measure_groups(const Launch& launch, const GroupNormParams& params);
/// After `measure_groups`.
void normalize_groups(const Launch& launch, const GroupNormParams& params);

}  // namespace quern::cuda
