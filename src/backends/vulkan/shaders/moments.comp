#version 460
// The mean and the deviation of each group of a picture's channels, in two stages. Distances are
// taken from the group's first element, since a large mean would drown the spread in f32.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/pieces.glsl"
#include "backends/vulkan/shaders/reduce.glsl"
#include "backends/vulkan/shaders/rows.h"

PARAMETERS(MomentParams);

layout(constant_id = 2) const bool kJoins = false;

Operand pixel_at(uint pixel) {
  return operand_at(params.source.data, 0, uint64_t(pixel) * params.channels);
}

float pivot_of(uint group) { return load(pixel_at(0), group * params.group_size); }

void sum_lane(uint lane, uint channel) {
  const uint kAtOnce = 8;
  vec4 pivots = vec4(0);
  [[unroll]] for (uint i = 0; i < kPiece; ++i)
    pivots[i] = pivot_of((channel + i) / params.group_size);
  vec4 sums = vec4(0);
  vec4 squares = vec4(0);
  for (uint first = lane; first < params.pixels; first += kAtOnce * params.lanes) {
    [[unroll]] for (uint i = 0; i < kAtOnce; ++i) {
      const uint pixel = first + i * params.lanes;
      const vec4 piece = load_piece(pixel_at(min(pixel, params.pixels - 1)), channel);
      const vec4 distances = pixel < params.pixels ? piece - pivots : vec4(0);
      sums += distances;
      squares += distances * distances;
    }
  }
  const Operand results = Operand(params.sums, true);
  store_piece(results, lane * params.channels + channel, sums);
  store_piece(results, (params.lanes + lane) * params.channels + channel, squares);
}

void join_group(uint group) {
  const uint size = params.group_size;
  vec2 sums = vec2(0);
  for (uint i = thread_id; i < params.lanes * size; i += kThreads) {
    const uint index = i / size * params.channels + group * size + i % size;
    sums += vec2(ConstFloats(params.sums).at[index],
                 ConstFloats(params.sums).at[params.lanes * params.channels + index]);
  }
  const float count = float(params.pixels) * size;
  const float offset = workgroup_sum(sums.x) / count;
  const float variance = max(workgroup_sum(sums.y) / count - offset * offset, 0);
  for (uint channel = group * size + thread_id; channel < (group + 1) * size; channel += kThreads) {
    Floats(params.means).at[channel] = pivot_of(group) + offset;
    Floats(params.scales).at[channel] =
        ConstFloats(params.gain).at[channel] * inversesqrt(variance + params.epsilon);
  }
}

void main() {
  const uint pieces = params.channels / kPiece;
  const uint index = group_id.x * kThreads + thread_id;
  if (kJoins) join_group(group_id.x);
  else if (index / pieces < params.lanes) sum_lane(index / pieces, index % pieces * kPiece);
}
