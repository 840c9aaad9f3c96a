#version 460
// One pooling of some columns for one wanted row. The threads of a column take the rows in turn.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/rows.h"

PARAMETERS(PoolParams);

#include "backends/vulkan/shaders/step.glsl"

// In the order of Pooling.
const uint kFirst = 0, kLast = 1, kMax = 2, kMean = 3, kRootMean = 4, kWeightedMean = 5;
layout(constant_id = 0) const uint kPooling = kMean;

shared float parts[kThreads];

float join(float one, float other) {
  if (kPooling != kMax) return one + other;
  return is_nan(one) ? one : is_nan(other) ? other : max(one, other);
}

float divisor(int count, int position) {
  if (kPooling == kWeightedMean) return count * (position + (count + 1) / 2.0);
  return kPooling == kRootMean ? sqrt(float(count)) : kPooling == kMean ? count : 1;
}

void main() {
  const int row = int(group_id.y);
  if (row >= row_count(params.rows)) return;
  const uint column = group_id.x * kPoolColumns + thread_id % kPoolColumns;
  const int end = token_of(params.rows, row);
  const int start = kPooling == kLast ? end : ConstInts(params.step.pool_starts).at[row];
  const int count = kPooling == kFirst ? 1 : end + 1 - start;
  const int position = position_of(start);

  float pooled = kPooling == kMax ? -kInfinity : 0;
  for (uint i = thread_id / kPoolColumns; i < count; i += kThreads / kPoolColumns) {
    const float value =
        load(params.source, (start + i) * params.width + min(column, params.width - 1));
    pooled = join(pooled, kPooling == kWeightedMean ? (position + i + 1) * value : value);
  }
  parts[thread_id] = pooled;
  barrier();
  if (thread_id >= kPoolColumns || column >= params.width) return;
  for (uint other = thread_id + kPoolColumns; other < kThreads; other += kPoolColumns)
    pooled = join(pooled, parts[other]);
  store(params.result, row * params.result_width + params.result_column + column,
        pooled / divisor(count, position));
}
