#include "backends/vulkan/parameters.h"

#include <algorithm>

#include "backends/vulkan/context.h"
#include "backends/vulkan/memory.h"

namespace quern::vulkan {
namespace {

constexpr int64_t kSlotBytes = Dispatch::kMostParamBytes;
constexpr int64_t kBlockSlots = 64;
static_assert(kSlotBytes % 256 == 0, "the most alignment that a driver may ask for");

}  // namespace

struct Parameters::Block {
  explicit Block(Context& context)
      : buffer(context, kBlockSlots * kSlotBytes, Buffer::Kind::window), pool(context.device()) {
    const VkDescriptorPoolSize size{Pipelines::kParamsType, 1};
    const VkDescriptorPoolCreateInfo room{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                          .maxSets = 1,
                                          .poolSizeCount = 1,
                                          .pPoolSizes = &size};
    check(vk().CreateDescriptorPool(context.device(), &room, nullptr, pool.out()), "record work");
    VkDescriptorSetLayout layout = context.pipelines().set_layout();
    const VkDescriptorSetAllocateInfo one{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                          .descriptorPool = pool.get(),
                                          .descriptorSetCount = 1,
                                          .pSetLayouts = &layout};
    check(vk().AllocateDescriptorSets(context.device(), &one, &set), "record work");
    const VkDescriptorBufferInfo slot{buffer.handle(), 0, kSlotBytes};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set,
                                     .descriptorCount = 1,
                                     .descriptorType = Pipelines::kParamsType,
                                     .pBufferInfo = &slot};
    vk().UpdateDescriptorSets(context.device(), 1, &write, 0, nullptr);
  }

  Buffer buffer;
  Owned<VkDescriptorPool, &Api::DestroyDescriptorPool> pool;
  VkDescriptorSet set = nullptr;
};

Parameters::Parameters(Context& context) : context_(context) {}

Parameters::~Parameters() = default;

Parameters::Place Parameters::keep(std::span<const uint8_t> params) {
  if (used_ == kBlockSlots * std::ssize(blocks_))
    blocks_.push_back(std::make_unique<Block>(context_));
  const Block& block = *blocks_[used_ / kBlockSlots];
  const int64_t offset = used_++ % kBlockSlots * kSlotBytes;
  std::ranges::copy(params, block.buffer.host() + offset);
  return {block.set, static_cast<uint32_t>(offset), block.buffer.address()};
}

}  // namespace quern::vulkan
