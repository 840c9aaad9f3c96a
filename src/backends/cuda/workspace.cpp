#include "backends/cuda/workspace.h"

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/routing.h"
#include "backends/gpu/step_input.h"

namespace quern::cuda {

Workspace::Workspace(const Program& program, const Device& device, Carver& memory)
    // A kernel splits its work only when it has fewer blocks than this.
    : arrivals(memory.take<unsigned>(4 * device.multiprocessors)),
      expert_counters(memory.take<int>(Router::kMostExperts * RoutingParams::kCounterStride)),
      draw_states(memory.take<DrawState>(program.most_rows(Rows::wanted))),
      zeroed_bytes(memory.used()),
      step(memory.take(step_capacity(program))),

      adjustments(memory.take<Adjustment>(program.capacity.adjustments)),
      masks(memory.take<uint32_t>(most_mask_words(program))),
      surveys(memory.take<LogitSurvey>(int64_t{program.most_rows(Rows::wanted)} *
                                       sampler_blocks(vocabulary_of(program)))),
      drawn_tokens(memory.take<int32_t>(program.most_rows(Rows::wanted))),
      arena(memory.take(program.arena_bytes())),
      ports(take_ports(program, memory)),
      // Layers take turns in the caches of whole sequences, so there is little to save.
      q8_caches(device.q8_cache && !program.graph.whole_sequences) {
  for (const Cache& cache : program.graph.caches) {
    const int64_t bytes = int64_t{program.pages_of(cache)} * cache.kv_heads *
                          cache_page_bytes(padded_head_size(cache.head_size), q8_caches);
    caches.push_back({memory.take(bytes), memory.take(bytes)});
    cache_bytes += 2 * bytes;
  }
  scratch = memory.take(0);
}

}  // namespace quern::cuda
