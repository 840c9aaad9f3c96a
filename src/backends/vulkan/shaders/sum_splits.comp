#version 460
// Adds the parts of a split product in a fixed order, and finishes it.
#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(SumSplitsParams);

#include "backends/vulkan/shaders/epilogue.glsl"

void main() {
  const uint row = group_id.y;
  const uint quad = group_id.x * kThreads + thread_id;
  const Outlet outlet = outlet_of(quad * 4, 0);
  if (row >= row_count(params.rows) || !is_open(outlet)) return;
  const vec4 other = load_other(outlet, row);
  const uint quads = params.width / 4;
  vec4 sums = vec4(0);
  for (uint split = 0; split < params.splits; ++split)
    sums += ConstVec4s(params.sums).at[(split * params.rows.capacity + row) * quads + quad];
  finish(outlet, row, sums, other);
}
