#pragma once

#include <vector>

#include "backends/vulkan/commands.h"

namespace quern::vulkan {

/// Moments on the device's clock. Each must be marked, and submitted once.
class Timestamps {
 public:
  Timestamps(Context& context, size_t count);

  void mark(Commands& commands, size_t index) const;
  /// The seconds from each to the next, once the commands have ended.
  std::vector<double> intervals() const;

 private:
  Context& context_;
  uint32_t count_;
  Owned<VkQueryPool, &Api::DestroyQueryPool> pool_;
};

}  // namespace quern::vulkan
