#include "backends/vulkan/timestamps.h"

#include "backends/vulkan/context.h"
#include "base/error.h"

namespace quern::vulkan {

Timestamps::Timestamps(Context& context, size_t count)
    : context_(context), count_(static_cast<uint32_t>(count)), pool_(context.device()) {
  if (!context.adapter().has_timestamps())
    fail(Fault::unsupported, "this Vulkan driver cannot time kernels");
  const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = count_};
  check(vk().CreateQueryPool(context.device(), &info, nullptr, pool_.out()), "time kernels");
  vk().ResetQueryPool(context.device(), pool_.get(), 0, count_);
}

void Timestamps::mark(Commands& commands, size_t index) const {
  commands.stamp(pool_.get(), static_cast<uint32_t>(index));
}

std::vector<double> Timestamps::intervals() const {
  std::vector<uint64_t> ticks(count_);
  check(vk().GetQueryPoolResults(context_.device(), pool_.get(), 0, count_,
                                 count_ * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "time kernels");
  const double tick = 1e-9 * context_.adapter().properties().limits.timestampPeriod;
  std::vector<double> seconds;
  for (uint32_t index = 1; index < count_; ++index) {
    const bool wrapped = ticks[index] < ticks[index - 1];
    seconds.push_back(wrapped ? 0 : tick * static_cast<double>(ticks[index] - ticks[index - 1]));
  }
  return seconds;
}

}  // namespace quern::vulkan
