#version 460
// Chooses each row's experts, and counts their rows. A row's place among them varies from run to
// run, but has no effect on its results.
#include "backends/vulkan/shaders/products.glsl"
#include "backends/vulkan/shaders/top_experts.glsl"

PARAMETERS(RoutingParams);

void main() {
  const Router router = params.router;
  const uint row = group_id.x;
  if (row >= row_count(params.rows)) return;
  rank_experts(router, row);
  if (thread_id >= router.active_experts) return;
  Choice choice = choice_of(router, thread_id);
  choice.place = atomicAdd(Ints(params.counters).at[choice.expert], 1);
  Choices(router.choices).at[row * router.active_experts + thread_id] = choice;
}
