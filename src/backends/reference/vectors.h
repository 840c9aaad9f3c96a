#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "graph/ops.h"

namespace quern::reference {

inline float dot(std::span<const float> left, std::span<const float> right) {
  // Separate sums are both more accurate and faster than one.
  constexpr size_t kLanes = 16;
  float sums[kLanes] = {};
  size_t i = 0;
  for (; i + kLanes <= left.size(); i += kLanes) {
#pragma GCC unroll 16
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += left[i + lane] * right[i + lane];
  }
  float total = 0;
  for (; i < left.size(); ++i) total += left[i] * right[i];
  return std::accumulate(sums, sums + kLanes, total);
}

inline void add_scaled(std::span<float> sum, float scale, std::span<const float> term) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += scale * term[i];
}

inline float activate(const Glu& activation, float gate, float up) {
  gate = std::min(gate, activation.limit);
  up = std::clamp(up, -activation.limit, activation.limit);
  const float drive = activation.sharpness * (gate + activation.cubic * gate * gate * gate);
  return gate / (1 + std::exp(-drive)) * (up + activation.up_offset);
}

inline std::vector<std::span<float>> split(float* data, size_t rows, size_t width) {
  std::vector<std::span<float>> parts(rows);
  for (size_t row = 0; row < rows; ++row) parts[row] = {data + row * width, width};
  return parts;
}

}  // namespace quern::reference
