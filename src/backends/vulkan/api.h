// Vulkan's functions, from the system's loader.
#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <vector>

// clang-format off
#define QUERN_VULKAN_FUNCTIONS(X) \
  X(AllocateCommandBuffers) \
  X(AllocateDescriptorSets) \
  X(BeginCommandBuffer) \
  X(CmdBindDescriptorSets) \
  X(CmdBindPipeline) \
  X(CmdCopyBuffer) \
  X(CmdDispatch) \
  X(CmdFillBuffer) \
  X(CmdPipelineBarrier) \
  X(CmdPushConstants) \
  X(CmdWriteTimestamp) \
  X(CreateCommandPool) \
  X(CreateComputePipelines) \
  X(CreateDescriptorPool) \
  X(CreateDescriptorSetLayout) \
  X(CreateDevice) \
  X(CreatePipelineCache) \
  X(CreatePipelineLayout) \
  X(CreateQueryPool) \
  X(CreateSemaphore) \
  X(CreateShaderModule) \
  X(DestroyCommandPool) \
  X(DestroyDescriptorPool) \
  X(DestroyDescriptorSetLayout) \
  X(DestroyDevice) \
  X(DestroyPipeline) \
  X(DestroyPipelineCache) \
  X(DestroyPipelineLayout) \
  X(DestroyQueryPool) \
  X(DestroySemaphore) \
  X(DestroyShaderModule) \
  X(EndCommandBuffer) \
  X(EnumerateDeviceExtensionProperties) \
  X(EnumeratePhysicalDevices) \
  X(GetBufferDeviceAddress) \
  X(GetDeviceProcAddr) \
  X(GetDeviceQueue) \
  X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) \
  X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceMemoryProperties) \
  X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) \
  X(GetPhysicalDeviceQueueFamilyProperties) \
  X(GetPipelineCacheData) \
  X(GetQueryPoolResults) \
  X(GetSemaphoreCounterValue) \
  X(QueueSubmit) \
  X(ResetCommandPool) \
  X(ResetQueryPool) \
  X(UpdateDescriptorSets) \
  X(WaitSemaphores)
// clang-format on

namespace quern::vulkan {

struct Api {
  static constexpr uint32_t kNewestVersion = VK_API_VERSION_1_3;

  VkInstance instance = nullptr;
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;
#define QUERN_DECLARE(name) PFN_vk##name name = nullptr;
  QUERN_VULKAN_FUNCTIONS(QUERN_DECLARE)
#undef QUERN_DECLARE
};

/// Starts Vulkan on first use, for the life of the process. Fails if there is no loader or driver.
const Api& vk();

/// Throws an Error that names `action` unless `result` is success.
void check(VkResult result, const char* action);

/// The results of one of Vulkan's functions that are called first for a count.
template <typename T, typename Function, typename... Arguments>
std::vector<T> enumerate(const T& blank, Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<T> results(count, blank);
  if (count > 0) function(arguments..., &count, results.data());
  results.resize(count);
  return results;
}

/// An object of a device, which is made by writing to `out()`.
template <typename Handle, auto Destroy>
class Owned {
 public:
  explicit Owned(VkDevice device) : device_(device) {}
  ~Owned() {  // NOLINT(bugprone-exception-escape): with a handle, Vulkan has started
    if (handle_ != nullptr) (vk().*Destroy)(device_, handle_, nullptr);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  Handle get() const { return handle_; }
  Handle* out() { return &handle_; }

 private:
  VkDevice device_;
  Handle handle_ = nullptr;
};

}  // namespace quern::vulkan
