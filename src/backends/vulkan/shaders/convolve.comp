#version 460
// A convolution of strips, with a thread for each element of the result.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/rows.h"

PARAMETERS(ConvolveParams);

#include "backends/vulkan/shaders/step.glsl"

// What one tap makes of one input pixel.
float tap_sum(uint pixel, uint tap, uint channel) {
  const uint first = pixel * params.in_channels;
  ConstFloats weights = ConstFloats(params.weights);
  if (params.depthwise)
    return load(params.source, first + channel) * weights.at[tap * params.out_channels + channel];
  float sum = 0;
  for (uint i = 0; i < params.in_channels; ++i) {
    sum += load(params.source, first + i) *
           weights.at[(tap * params.in_channels + i) * params.out_channels + channel];
  }
  return sum;
}

void main() {
  const ConvolveAxis lines = params.lines;
  const ConvolveAxis columns = params.columns;
  const uint index = group_id.x * kThreads + thread_id;
  const int pixel = int(index / params.out_channels);
  const int out_columns = columns.size / columns.stride;
  const int line = pixel / out_columns;  // counted through the whole step
  const int row = line / (lines.size / lines.stride);
  if (row >= row_count(params.rows)) return;
  const Span span = span_at(span_index(row));

  float sum = 0;
  for (int tap = 0; tap < lines.taps * columns.taps; ++tap) {
    const int y = line * lines.stride - lines.before + tap / columns.taps;
    const int x = pixel % out_columns * columns.stride - columns.before + tap % columns.taps;
    if (y < span.first_row * lines.size || y >= (span.first_row + span.count) * lines.size ||
        x < 0 || x >= columns.size)
      continue;
    sum += tap_sum(y * columns.size + x, tap, index % params.out_channels);
  }
  store(params.result, index, sum);
}
