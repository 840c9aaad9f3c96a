#version 460
// Copies each row to its place among each of its experts' rows, or sums what became of the copies,
// in the order of their ranks. A thread takes four columns.
#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(SortedParams);

layout(constant_id = 0) const bool kSums = false;
layout(constant_id = 1) const bool kRagged = false;
layout(constant_id = 2) const uint kActive = 1;

void main() {
  const uint row = group_id.y;
  const int width = params.width;
  const int column = int(group_id.x * kThreads + thread_id) * 4;
  const int count = width - column;
  if (row >= row_count(params.rows) || count <= 0) return;

  const uint index = row * width + column;
  const Operand start = kSums ? params.residual : params.unsorted;
  vec4 values = start.data == 0 ? vec4(0) : load_quad(start, index, count, kRagged);
  const Operand sorted = Operand(params.sorted.data, false);
  [[unroll]] for (uint rank = 0; rank < kActive; ++rank) {
    const Choice choice = ConstChoices(params.router.choices).at[row * kActive + rank];
    const uint copy = (ConstInts(params.firsts).at[choice.expert] + choice.place) * width + column;
    if (kSums) values += choice.weight * load_quad(sorted, copy, count, kRagged);
    else store_quad(sorted, copy, count, kRagged, values);
  }
  if (kSums) store_quad(params.unsorted, index, count, kRagged, values);
}
