#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "backends/vulkan/adapter.h"
#include "backends/vulkan/pipelines.h"

struct VmaAllocator_T;

namespace quern::vulkan {

/// An open device, with its one queue, its memory and its pipelines. Thread-safe.
class Context {
 public:
  explicit Context(VkPhysicalDevice physical);

  const Adapter& adapter() const { return adapter_; }
  VkDevice device() const { return device_.get(); }
  VmaAllocator_T* allocator() const { return allocator_.get(); }
  Pipelines& pipelines() { return pipelines_; }

  /// Gives a ticket to wait for. Tickets rise from 1.
  uint64_t submit(std::span<const VkCommandBuffer> buffers);
  VkResult wait(uint64_t ticket) const;

  /// Of the memory that Buffer::Kind::device takes, for the whole process.
  struct Budget {
    int64_t used = 0;
    int64_t free = 0;
  };
  Budget budget() const;

  /// Transfers name a buffer where shaders need only an address.
  struct Place {
    VkBuffer buffer;
    VkDeviceSize offset;
  };
  Place place_of(const void* address) const;
  void remember(const void* address, VkBuffer buffer);
  void forget(const void* address);

 private:
  struct Closer {
    void operator()(VkDevice device) const;
    void operator()(VmaAllocator_T* allocator) const;
  };

  Adapter adapter_;
  std::unique_ptr<VkDevice_T, Closer> device_;
  std::unique_ptr<VmaAllocator_T, Closer> allocator_;
  Pipelines pipelines_;
  Owned<VkSemaphore, &Api::DestroySemaphore> timeline_;
  VkQueue queue_ = nullptr;

  mutable std::mutex mutex_;
  uint64_t tickets_ = 0;
  std::map<uintptr_t, VkBuffer> buffers_;  // by address
};

}  // namespace quern::vulkan
