#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/vulkan/api.h"

namespace quern::vulkan {

class Context;

/// The parameters of a command buffer's dispatches. They lie in uniform buffers, from which a GPU
/// reads them sooner than through a pointer, and without taking registers.
class Parameters {
 public:
  struct Place {
    VkDescriptorSet set;
    uint32_t offset;
    const void* address;
  };

  explicit Parameters(Context& context);
  ~Parameters();

  Place keep(std::span<const uint8_t> params);
  void forget() { used_ = 0; }

 private:
  struct Block;

  Context& context_;
  std::vector<std::unique_ptr<Block>> blocks_;
  int64_t used_ = 0;  // slots
};

}  // namespace quern::vulkan
