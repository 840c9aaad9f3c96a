#include "backends/cuda/workspace.h"

#include <algorithm>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/routing.h"
#include "backends/cuda/step_input.h"

namespace quern::cuda {

namespace {

int most_tokens(const Program& program) {
  int rows = 1;
  for (const Plan& plan : program.plans) rows = std::max(rows, plan.bucket.tokens);
  return rows;
}

}  // namespace

Workspace::Workspace(const Program& program, const Device& device, Carver& memory)
    // A kernel splits its work only when it has fewer blocks than this.
    : arrivals(memory.take<unsigned>(4 * device.multiprocessors)),
      expert_counters(memory.take<int>(Router::kMostExperts * RoutingParams::kCounterStride)),
      draw_states(memory.take<DrawState>(most_draws(program))),
      zeroed_bytes(memory.used()),
      step(memory.take(step_capacity(program))),
      supplied(memory.take(supplied_row_bytes(program.graph) * most_tokens(program))),
      adjustments(memory.take<Adjustment>(program.capacity.adjustments)),
      drawn_tokens(memory.take<int32_t>(most_draws(program))),
      arena(memory.take(program.arena_bytes())) {
  for (const Cache& cache : program.graph.caches) {
    const int64_t rows = int64_t{program.capacity.pages[cache.group]} * cache.kv_heads * kPageSize;
    const int64_t bytes = rows * padded_head_size(cache.head_size) * 2;
    caches.push_back({memory.take(bytes), memory.take(bytes)});
    cache_bytes += 2 * bytes;
  }
  scratch = memory.take(0);
}

int most_draws(const Program& program) {
  int rows = 1;
  for (const Plan& plan : program.plans) rows = std::max(rows, plan.bucket.wanted);
  return rows;
}

}  // namespace quern::cuda
