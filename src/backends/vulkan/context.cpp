#include "backends/vulkan/context.h"

#include <algorithm>
#include <iterator>

#include "backends/vulkan/vma.h"
#include "base/stopwatch.h"
#include "base/system.h"

namespace quern::vulkan {
namespace {

VmaAllocator create_allocator(const Adapter& adapter, VkDevice device) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = vk().GetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = vk().GetDeviceProcAddr};
  VmaAllocatorCreateInfo info{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                              .physicalDevice = adapter.handle(),
                              .device = device,
                              // Larger buffers get memory of their own, so little lies unused.
                              .preferredLargeHeapBlockSize = std::min<VkDeviceSize>(
                                  16 << 20, adapter.device(true).largest_allocation),
                              .pVulkanFunctions = &functions,
                              .instance = vk().instance,
                              .vulkanApiVersion = VK_API_VERSION_1_2};
  if (adapter.has_memory_budget()) info.flags |= VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT;
  VmaAllocator allocator = nullptr;
  check(vmaCreateAllocator(&info, &allocator), "open the device");
  return allocator;
}

}  // namespace

void Context::Closer::operator()(VkDevice device) const {
  vk().DestroyDevice(device, nullptr);
}

void Context::Closer::operator()(VmaAllocator allocator) const {
  vmaDestroyAllocator(allocator);
}

Context::Context(VkPhysicalDevice physical)
    : adapter_(physical),
      device_(adapter_.open()),
      allocator_(create_allocator(adapter_, device())),
      pipelines_(adapter_, device()),
      timeline_(device()) {
  vk().GetDeviceQueue(device(), adapter_.queue_family(), 0, &queue_);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  check(vk().CreateSemaphore(device(), &info, nullptr, timeline_.out()), "open the device");
}

uint64_t Context::submit(std::span<const VkCommandBuffer> buffers) {
  const std::scoped_lock lock(mutex_);
  const uint64_t ticket = tickets_ + 1;
  VkSemaphore semaphore = timeline_.get();
  const VkTimelineSemaphoreSubmitInfo value{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &ticket};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &value,
                          .commandBufferCount = static_cast<uint32_t>(buffers.size()),
                          .pCommandBuffers = buffers.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &semaphore};
  check(vk().QueueSubmit(queue_, 1, &info, nullptr), "start work");
  return tickets_ = ticket;
}

VkResult Context::wait(uint64_t ticket) const {
  VkSemaphore semaphore = timeline_.get();
  // Waking from sleep takes a noticeable part of a short step.
  const double patience = adapter_.kind() == Offer::Kind::discrete ? 0.005 : 0;
  for (const Stopwatch watch; watch.seconds() < patience;) {
    uint64_t reached = 0;
    const VkResult result = vk().GetSemaphoreCounterValue(device(), semaphore, &reached);
    if (result != VK_SUCCESS || reached >= ticket) break;
  }
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore,
                                 .pValues = &ticket};
  return vk().WaitSemaphores(device(), &info, UINT64_MAX);
}

// A discrete GPU has its largest local heap. Any other may use every heap, as the host's is one.
Context::Budget Context::budget() const {
  vmaSetCurrentFrameIndex(allocator(), 0);  // which asks the driver again
  VmaBudget heaps[VK_MAX_MEMORY_HEAPS];
  vmaGetHeapBudgets(allocator(), heaps);
  const VkPhysicalDeviceMemoryProperties* memory = nullptr;
  vmaGetMemoryProperties(allocator(), &memory);

  const bool discrete = adapter_.kind() == Offer::Kind::discrete;
  Budget budget;
  for (uint32_t index = 0; index < memory->memoryHeapCount; ++index) {
    if (discrete && index != adapter_.local_heap()) continue;
    budget.used += static_cast<int64_t>(heaps[index].usage);
    budget.free += static_cast<int64_t>(heaps[index].budget - heaps[index].usage);
  }
  if (!discrete) budget.free = std::min(budget.free, available_host_memory());
  return budget;
}

Context::Place Context::place_of(const void* address) const {
  const std::scoped_lock lock(mutex_);
  const auto number = reinterpret_cast<uintptr_t>(address);
  const auto& [start, buffer] = *std::prev(buffers_.upper_bound(number));
  return {buffer, number - start};
}

void Context::remember(const void* address, VkBuffer buffer) {
  const std::scoped_lock lock(mutex_);
  buffers_.emplace(reinterpret_cast<uintptr_t>(address), buffer);
}

void Context::forget(const void* address) {
  const std::scoped_lock lock(mutex_);
  buffers_.erase(reinterpret_cast<uintptr_t>(address));
}

}  // namespace quern::vulkan
