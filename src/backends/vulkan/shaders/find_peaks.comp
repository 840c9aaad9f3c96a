#version 460
// Finds the largest magnitude in each row, with a subgroup for each.
#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(PrepareParams);

void main() {
  const uint row = group_id.x * kSubgroups + gl_SubgroupID;
  const int width = params.width;
  if (row >= row_count(params.rows)) return;
  vec4 peaks = vec4(0);
  for (int column = int(gl_SubgroupInvocationID) * 4; column < width;
       column += int(kSubgroupSize) * 4) {
    peaks = max(
        peaks, abs(load_quad(params.source, row * width + column, width - column, width % 4 != 0)));
  }
  const float peak = subgroupMax(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
  if (subgroupElect()) Floats(params.result).at[row] = peak;
}
