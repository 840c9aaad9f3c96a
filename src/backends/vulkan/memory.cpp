#include "backends/vulkan/memory.h"

#include <algorithm>
#include <numeric>

#include "backends/gpu/carver.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/vma.h"
#include "base/error.h"
#include "base/system.h"

namespace quern::vulkan {
namespace {

constexpr int64_t kAlignment = 256;

VmaAllocationCreateInfo memory_for(Buffer::Kind kind, bool discrete) {
  if (kind == Buffer::Kind::device) {
    // Weights that fell back on the host's memory would be slow without a word.
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE, .requiredFlags = discrete ? local : 0};
  }
  const VmaAllocationCreateFlags access =
      kind == Buffer::Kind::download ? VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT
                                     : VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT;
  return {.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT | access,
          .usage = kind == Buffer::Kind::window ? VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE
                                                : VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
          .requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT};
}

}  // namespace

Buffer::Buffer(Context& context, int64_t bytes, Kind kind) : context_(context), bytes_(bytes) {
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(round_up(std::max<int64_t>(bytes, 1), kAlignment)),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT};
  const VmaAllocationCreateInfo memory =
      memory_for(kind, context.adapter().kind() == Offer::Kind::discrete);
  VmaAllocationInfo allocated{};
  check(vmaCreateBufferWithAlignment(context.allocator(), &info, &memory, kAlignment, &handle_,
                                     &allocation_, &allocated),
        fmt::format("allocate {}", format_bytes(bytes)).c_str());
  host_ = static_cast<uint8_t*>(allocated.pMappedData);
  const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = handle_};
  address_ =
      Carver().at(static_cast<int64_t>(vk().GetBufferDeviceAddress(context.device(), &which)));
  context.remember(address_, handle_);
}

Buffer::~Buffer() {
  context_.forget(address_);
  vmaDestroyBuffer(context_.allocator(), handle_, allocation_);
}

int64_t Heap::bytes() const {
  return std::accumulate(used_.begin(), used_.end(), int64_t{0});
}

void Heap::allocate(Context& context) {
  for (const int64_t bytes : used_) {
    if (bytes > largest_piece_) {
      fail(Fault::out_of_memory,
           "this model needs {} in one piece, and the Vulkan driver allows {}: set a lower "
           "--context or --memory, or use --device cpu",
           format_bytes(bytes), format_bytes(largest_piece_));
    }
    pieces_.push_back(std::make_unique<Buffer>(context, bytes, Buffer::Kind::device));
  }
  used_.clear();
}

uint8_t* Heap::take_bytes(int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (used_.empty() || (used_.back() > 0 && used_.back() + bytes > largest_piece_))
    used_.push_back(0);
  const int64_t offset = used_.back();
  used_.back() += bytes;
  if (pieces_.empty()) return Carver().at(kAlignment + offset);
  if (used_.size() > pieces_.size() || used_.back() > pieces_[used_.size() - 1]->bytes())
    fail(Fault::internal, "a program took more of the GPU's memory than it measured");
  return Carver(pieces_[used_.size() - 1]->address()).at(offset);
}

}  // namespace quern::vulkan
