#version 460
// Cuts each expert's rows into blocks, with a thread for each expert. Unused blocks are empty.
#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(RoutingParams);

shared int counts[kMostExperts];

void main() {
  const int expert = int(thread_id);
  const int experts = params.router.experts;
  const int block_rows = params.block_rows;
  const int count = expert < experts ? atomicExchange(Ints(params.counters).at[expert], 0) : 0;
  counts[expert] = count;
  barrier();

  int first = 0;
  uint block = 0;
  uint used = 0;
  for (int other = 0; other < experts; ++other) {
    if (other == expert) block = used;
    if (other < expert) first += counts[other];
    used += ceil_div(counts[other], block_rows);
  }
  if (expert < experts) Ints(params.firsts).at[expert] = first;
  RowBlocks blocks = RowBlocks(params.blocks);
  for (int done = 0; done < count; done += block_rows)
    blocks.at[block++] = RowBlock(expert, first + done, min(block_rows, count - done));
  for (uint unused = used + thread_id; unused < params.block_count; unused += kThreads)
    blocks.at[unused] = RowBlock(0, 0, 0);
}
