#include "backends/vulkan/workspace.h"

#include "backends/gpu/step_input.h"
#include "backends/vulkan/attention.h"
#include "backends/vulkan/matrix.h"

namespace quern::vulkan {

Heaps::Heaps(const Device& device)
    : weights(device.largest_allocation),
      caches(device.largest_allocation),
      zeroed(device.largest_allocation),
      working(device.largest_allocation),
      scratch(device.largest_allocation) {}

Workspace::Workspace(const Program& program, Heaps& heaps)
    : counters(heaps.zeroed.take<uint32_t>(kCounters)),
      step(heaps.working.take(step_capacity(program, kPackedRows))),
      adjustments(heaps.working.take<Adjustment>(program.capacity.adjustments)),
      masks(heaps.working.take<uint32_t>(most_mask_words(program))),
      drawn_tokens(heaps.zeroed.take<int32_t>(program.most_rows(Rows::wanted))),
      arena(heaps.working.take(program.arena_bytes())),
      ports(take_ports(program, heaps.working)),
      sampler(program.most_rows(Rows::wanted), vocabulary_of(program), heaps.zeroed,
              heaps.working) {
  for (const Cache& cache : program.graph.caches) {
    const int64_t bytes = program.pages_of(cache) * page_bytes(cache);
    caches.push_back({heaps.caches.take(bytes), heaps.caches.take(bytes)});
  }
}

}  // namespace quern::vulkan
