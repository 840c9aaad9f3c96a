#version 460
// Rounds rows of f32 to bf16, with a thread for four numbers.
#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(PrepareParams);

void main() {
  const uint index = (group_id.x * kThreads + thread_id) * 4;
  // Values start on lines of their own, so the last four may run past the end.
  if (index < row_count(params.rows) * params.width)
    store(Operand(params.result, false), index, load4(params.source, index));
}
