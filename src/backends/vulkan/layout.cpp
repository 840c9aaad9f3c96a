#include "backends/vulkan/layout.h"

#include <algorithm>

#include "backends/vulkan/commands.h"

namespace quern::vulkan {
namespace {

Heaps measure(const Program& program, const Device& device) {
  Heaps heaps(device);
  const Layout layout(program, device, heaps);
  return heaps;
}

}  // namespace

Layout::Layout(const Program& program, const Device& device, Heaps& heaps)
    : workspace(program, heaps), weights(program, device, heaps.weights, heaps.working) {
  uint8_t* scratch = heaps.scratch.take(0);
  int64_t scratch_bytes = 0;
  for (const Plan& plan : program.plans) {
    schedules.push_back(Scheduler(program, plan, device, workspace, weights, scratch).run());
    scratch_bytes = std::max(scratch_bytes, schedules.back().scratch_bytes);
  }
  heaps.scratch.take(scratch_bytes);
}

Footprint measure_program(const Program& program, const Device& device) {
  const Heaps heaps = measure(program, device);
  return {heaps.weights.bytes(), heaps.caches.bytes(),
          heaps.zeroed.bytes() + heaps.working.bytes() + heaps.scratch.bytes()};
}

Heaps allocate_program(Context& context, const Program& program, const Device& device) {
  Heaps heaps = measure(program, device);
  for (Heap* heap : {&heaps.weights, &heaps.caches, &heaps.zeroed, &heaps.working, &heaps.scratch})
    heap->allocate(context);
  Commands commands(context);
  for (const auto& piece : heaps.zeroed.pieces()) commands.zero(*piece);
  commands.submit();
  commands.wait();
  return heaps;
}

}  // namespace quern::vulkan
