// A Vulkan layer that changes the driver below it, by the words in QUERN_TEST_FAULTS:
//   gpu     it says that it is a discrete GPU
//   old     it has only Vulkan 1.1
//   narrow  a grid has at most two workgroups each way, and an allocation 256 KB
//   wide    a workgroup may have 1,024 threads, as on most GPUs
//   full    it has no memory to give
//   lost    it is lost at the tenth submission
//   invalid the layers below it are given a queue priority out of range
#include <vulkan/vk_layer.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace {

VkInstance instance = nullptr;
PFN_vkGetInstanceProcAddr find_below_instance = nullptr;
PFN_vkGetDeviceProcAddr find_below_device = nullptr;
PFN_vkGetPhysicalDeviceProperties get_properties_below = nullptr;
PFN_vkGetPhysicalDeviceProperties2 get_properties2_below = nullptr;
PFN_vkQueueSubmit submit_below = nullptr;

bool has(std::string_view fault) {
  const char* faults = std::getenv("QUERN_TEST_FAULTS");
  return faults != nullptr && std::string_view(faults).find(fault) != std::string_view::npos;
}

// Takes this layer's link out of the loader's chain.
template <typename Info>
auto* take_link(const void* chain, VkStructureType type) {
  const auto as_info = [](const void* link) { return static_cast<Info*>(const_cast<void*>(link)); };
  Info* info = as_info(chain);
  while (info->sType != type || info->function != VK_LAYER_LINK_INFO) info = as_info(info->pNext);
  auto* link = info->u.pLayerInfo;
  info->u.pLayerInfo = link->pNext;
  return link;
}

#define BELOW(name) reinterpret_cast<PFN_##name>(find_below_instance(instance, #name))

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkInstance* created) {
  find_below_instance = take_link<VkLayerInstanceCreateInfo>(
                            info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
                            ->pfnNextGetInstanceProcAddr;
  const VkResult result = BELOW(vkCreateInstance)(info, allocator, created);
  if (result != VK_SUCCESS) return result;
  instance = *created;
  get_properties_below = BELOW(vkGetPhysicalDeviceProperties);
  get_properties2_below = BELOW(vkGetPhysicalDeviceProperties2);
  return result;
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* created) {
  const auto* link =
      take_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  find_below_device = link->pfnNextGetDeviceProcAddr;
  const auto create = reinterpret_cast<PFN_vkCreateDevice>(
      link->pfnNextGetInstanceProcAddr(instance, "vkCreateDevice"));
  if (has("invalid")) *const_cast<float*>(info->pQueueCreateInfos->pQueuePriorities) = 2;
  const VkResult result = create(physical, info, allocator, created);
  if (result == VK_SUCCESS)
    submit_below =
        reinterpret_cast<PFN_vkQueueSubmit>(find_below_device(*created, "vkQueueSubmit"));
  return result;
}

void disguise(VkPhysicalDeviceProperties& properties) {
  if (has("gpu")) properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (has("old")) properties.apiVersion = VK_API_VERSION_1_1;
  if (!has("narrow")) return;
  for (uint32_t& count : properties.limits.maxComputeWorkGroupCount) count = 2;
}

void get_properties(VkPhysicalDevice physical, VkPhysicalDeviceProperties* properties) {
  get_properties_below(physical, properties);
  disguise(*properties);
}

void get_properties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2* properties) {
  get_properties2_below(physical, properties);
  disguise(properties->properties);
  for (auto* link = static_cast<VkBaseOutStructure*>(properties->pNext); link != nullptr;
       link = link->pNext) {
    if (has("narrow") && link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES) {
      auto* limits = reinterpret_cast<VkPhysicalDeviceVulkan11Properties*>(link);
      limits->maxMemoryAllocationSize = 1 << 18;
    }
    if (has("wide") &&
        link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES) {
      auto* sizes = reinterpret_cast<VkPhysicalDeviceSubgroupSizeControlProperties*>(link);
      sizes->maxComputeWorkgroupSubgroups = 1024 / sizes->minSubgroupSize;
    }
  }
}

VkResult refuse_memory(VkDevice /*device*/, const VkMemoryAllocateInfo* /*info*/,
                       const VkAllocationCallbacks* /*allocator*/, VkDeviceMemory* /*memory*/) {
  return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

VkResult submit_until_lost(VkQueue queue, uint32_t count, const VkSubmitInfo* infos,
                           VkFence fence) {
  static std::atomic<int> submissions = 0;
  return ++submissions < 10 ? submit_below(queue, count, infos, fence) : VK_ERROR_DEVICE_LOST;
}

template <typename Function>
PFN_vkVoidFunction untyped(Function* function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

}  // namespace

extern "C" PFN_vkVoidFunction find_device_function(VkDevice device, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "vkGetDeviceProcAddr") return untyped(find_device_function);
  if (wanted == "vkAllocateMemory" && has("full")) return untyped(refuse_memory);
  if (wanted == "vkQueueSubmit" && has("lost")) return untyped(submit_until_lost);
  return find_below_device(device, name);
}

extern "C" PFN_vkVoidFunction find_instance_function(VkInstance asked, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "vkGetInstanceProcAddr") return untyped(find_instance_function);
  if (wanted == "vkCreateInstance") return untyped(create_instance);
  if (wanted == "vkCreateDevice") return untyped(create_device);
  if (wanted == "vkGetPhysicalDeviceProperties") return untyped(get_properties);
  if (wanted == "vkGetPhysicalDeviceProperties2") return untyped(get_properties2);
  return find_below_instance == nullptr ? nullptr : find_below_instance(asked, name);
}
