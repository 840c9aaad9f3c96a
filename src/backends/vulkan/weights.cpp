#include "backends/vulkan/weights.h"

#include "backends/vulkan/commands.h"
#include "base/error.h"

namespace quern::vulkan {

WeightStore::WeightStore(const Program& program, const Device&, Heap& memory)
    : graph_(program.graph), memory_(memory) {}

const float* WeightStore::vector(WeightId id) {
  const auto [entry, added] = vectors_.try_emplace(id);
  if (added) entry->second = memory_.take<float>(graph_.weights[id].columns);
  return entry->second;
}

void WeightStore::upload(Context& context, int, const Progress&) {
  Transfer transfer(context);
  for (const auto& [id, target] : vectors_) {
    const std::vector<float> values = unpack(graph_.weights[id]);
    transfer.send(target, values.data(), std::ssize(values) * int64_t{sizeof(float)});
  }
}

void WeightStore::bring(Context&, int, int) {
  fail(Fault::unsupported, "the Vulkan backend cannot take visiting matrices");
}

}  // namespace quern::vulkan
