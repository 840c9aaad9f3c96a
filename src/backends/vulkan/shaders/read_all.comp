#version 460
// Reads memory as fast as the device can.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/read_all.h"

PARAMETERS(ReadAllParams);

const uint kLoads = kReadAllThreadBytes / 16;

void main() {
  const uint first = group_id.x * kThreads * kLoads + thread_id;
  uvec4 mixed = uvec4(0);
  [[unroll]] for (uint i = 0; i < kLoads; ++i)
    mixed ^= ConstUvec4s(params.data).at[first + i * kThreads];
  // Never true, since all words are equal, but the compiler cannot know.
  if (mixed == uvec4(1, 2, 3, 4)) Uints(params.data).at[0] = 0;
}
