#include "backends/vulkan/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <utility>

namespace quern::vulkan {
namespace {

constexpr int kBestSubgroupSize = 32;

template <typename Head, typename Link>
void chain(Head& head, Link& link, VkStructureType type) {
  link.sType = type;
  link.pNext = std::exchange(head.pNext, &link);
}

// The largest that is no longer than 16 in m and n.
std::optional<MatrixShape> best_shape(const std::vector<VkCooperativeMatrixPropertiesKHR>& shapes,
                                      VkComponentTypeKHR factors, VkComponentTypeKHR sums) {
  std::optional<MatrixShape> best;
  for (const VkCooperativeMatrixPropertiesKHR& each : shapes) {
    if (each.scope != VK_SCOPE_SUBGROUP_KHR || each.saturatingAccumulation ||
        each.AType != factors || each.BType != factors || each.CType != sums ||
        each.ResultType != sums || each.MSize > 16 || each.NSize > 16)
      continue;
    const MatrixShape shape{static_cast<int>(each.MSize), static_cast<int>(each.NSize),
                            static_cast<int>(each.KSize)};
    if (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k) best = shape;
  }
  return best;
}

}  // namespace

std::vector<VkPhysicalDevice> Adapter::all() {
  return enumerate(VkPhysicalDevice{}, vk().EnumeratePhysicalDevices, vk().instance);
}

Adapter::Adapter(VkPhysicalDevice handle) : handle_(handle) {
  vk().GetPhysicalDeviceProperties(handle_, &properties_.properties);
  vk().GetPhysicalDeviceMemoryProperties(handle_, &memory_);
  if (version() < VK_API_VERSION_1_2) return;
  choose_queue();
  ask_driver();
}

// A queue that cannot draw does not hold up the desktop.
void Adapter::choose_queue() {
  const std::vector families =
      enumerate(VkQueueFamilyProperties{}, vk().GetPhysicalDeviceQueueFamilyProperties, handle_);
  for (uint32_t index = 0; index < families.size(); ++index) {
    if ((families[index].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    queue_family_ = index;
    queue_ = families[index];
    if ((queue_.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0) return;
  }
}

void Adapter::ask_driver() {
  const std::vector offered =
      enumerate(VkExtensionProperties{}, vk().EnumerateDeviceExtensionProperties, handle_, nullptr);
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(offered,
                               [&](const auto& each) { return each.extensionName == name; });
  };
  const auto use = [&](const char* name) {
    if (has(name)) extensions_.push_back(name);
    return has(name);
  };
  const bool is_13 = version() >= VK_API_VERSION_1_3;
#define QUERN_ASK(head, link, type) chain(head, link, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)
  QUERN_ASK(properties_, properties11_, VULKAN_1_1_PROPERTIES);
  QUERN_ASK(properties_, properties12_, VULKAN_1_2_PROPERTIES);
  QUERN_ASK(features_, features11_, VULKAN_1_1_FEATURES);
  QUERN_ASK(features_, features12_, VULKAN_1_2_FEATURES);
  use("VK_KHR_portability_subset");
  use(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (is_13 || use(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) {
    QUERN_ASK(properties_, buffer_limits_, MAINTENANCE_4_PROPERTIES);
    QUERN_ASK(features_, maintenance_features_, MAINTENANCE_4_FEATURES);
  }
  if (is_13 || use(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
    QUERN_ASK(properties_, sizes_, SUBGROUP_SIZE_CONTROL_PROPERTIES);
    QUERN_ASK(features_, size_features_, SUBGROUP_SIZE_CONTROL_FEATURES);
  }
  if (is_13 || use(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    QUERN_ASK(properties_, dot_speeds_, SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
    QUERN_ASK(features_, dot_features_, SHADER_INTEGER_DOT_PRODUCT_FEATURES);
  }
  if (use(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME))
    QUERN_ASK(features_, matrix_features_, COOPERATIVE_MATRIX_FEATURES_KHR);
  if (is_13 && use(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME))
    QUERN_ASK(features_, matrix2_features_, COOPERATIVE_MATRIX_2_FEATURES_NV);
  if (use(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME))
    QUERN_ASK(features_, bf16_features_, SHADER_BFLOAT16_FEATURES_KHR);
  if (has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
    QUERN_ASK(properties_, nvidia_cores_, SHADER_SM_BUILTINS_PROPERTIES_NV);
  if (has(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
    QUERN_ASK(properties_, amd_cores_, SHADER_CORE_PROPERTIES_2_AMD);
#undef QUERN_ASK
  vk().GetPhysicalDeviceProperties2(handle_, &properties_);
  vk().GetPhysicalDeviceFeatures2(handle_, &features_);

  // `open` enables the rest. These would slow it down.
  features_.features.robustBufferAccess = VK_FALSE;
  features12_.bufferDeviceAddressCaptureReplay = VK_FALSE;
  features12_.bufferDeviceAddressMultiDevice = VK_FALSE;
  features11_.protectedMemory = VK_FALSE;
  matrix_features_.cooperativeMatrixRobustBufferAccess = VK_FALSE;
}

bool Adapter::uses(const char* extension) const {
  return std::ranges::find(extensions_, std::string_view(extension)) != extensions_.end();
}

Offer Adapter::offer() const {
  return {.name = properties().deviceName,
          .driver = version() < VK_API_VERSION_1_2
                        ? ""
                        : fmt::format("{} {}", properties12_.driverName, properties12_.driverInfo),
          .kind = kind(),
          .memory = static_cast<int64_t>(memory_.memoryHeaps[local_heap()].size),
          .flaw = flaw()};
}

Offer::Kind Adapter::kind() const {
  switch (properties().deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return Offer::Kind::discrete;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return Offer::Kind::integrated;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return Offer::Kind::software;
    default: return Offer::Kind::other;
  }
}

uint32_t Adapter::version() const {
  return std::min(properties().apiVersion, Api::kNewestVersion);
}

uint32_t Adapter::local_heap() const {
  const VkMemoryHeap* heaps = memory_.memoryHeaps;
  const auto local_size = [](const VkMemoryHeap& heap) {
    return (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 ? heap.size : 0;
  };
  return std::ranges::max_element(heaps, heaps + memory_.memoryHeapCount, {}, local_size) - heaps;
}

std::string Adapter::flaw() const {
  if (version() < VK_API_VERSION_1_2) {
    return fmt::format("its driver has Vulkan {}.{}, and quern needs 1.2",
                       VK_API_VERSION_MAJOR(version()), VK_API_VERSION_MINOR(version()));
  }
  constexpr VkSubgroupFeatureFlags kOperations =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT |
      VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_BALLOT_BIT |
      VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  const Device limits = device(true);
  const std::pair<bool, const char*> needs[] = {
      {queue_.queueCount > 0, "a compute queue"},
      {features12_.bufferDeviceAddress, "buffer device addresses"},
      {features12_.uniformBufferStandardLayout, "the standard layout of uniform buffers"},
      {features12_.timelineSemaphore, "timeline semaphores"},
      {features12_.hostQueryReset, "resetting queries from the host"},
      {features_.features.shaderInt64, "64-bit integers"},
      {features_.features.shaderInt16 && features11_.storageBuffer16BitAccess, "16-bit integers"},
      {features12_.shaderInt8 && features12_.storageBuffer8BitAccess, "8-bit integers"},
      {(properties11_.subgroupSupportedOperations & kOperations) == kOperations,
       "subgroups that vote, shuffle and reduce"},
      {limits.subgroup_size >= 4 && limits.subgroup_size <= 64, "subgroups of 4 to 64 threads"},
      {limits.most_threads >= Device::kLeastThreads, "workgroups of 256 threads"},
      {limits.shared_bytes >= Device::kLeastSharedBytes, "32 KB of shared memory"}};
  for (const auto& [met, need] : needs) {
    if (!met) return fmt::format("its driver lacks {}", need);
  }
  return {};
}

bool Adapter::pins_subgroups() const {
  return size_features_.subgroupSizeControl &&
         (sizes_.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

int Adapter::subgroup_size() const {
  if (!pins_subgroups()) return static_cast<int>(properties11_.subgroupSize);
  return std::clamp<int>(kBestSubgroupSize, sizes_.minSubgroupSize, sizes_.maxSubgroupSize);
}

int Adapter::compute_units() const {
  const uint32_t told = std::max(nvidia_cores_.shaderSMCount, amd_cores_.activeComputeUnitCount);
  if (told > 0) return static_cast<int>(told);
  return kind() == Offer::Kind::discrete ? 32 : 8;
}

Device Adapter::device(bool plain) const {
  const VkPhysicalDeviceLimits& limits = properties().limits;
  VkDeviceSize allocation =
      std::min<VkDeviceSize>(properties11_.maxMemoryAllocationSize, 1LL << 40);
  if (buffer_limits_.maxBufferSize > 0)
    allocation = std::min(allocation, buffer_limits_.maxBufferSize);
  uint32_t threads =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  if (pins_subgroups())
    threads =
        std::min<int64_t>(threads, int64_t{sizes_.maxComputeWorkgroupSubgroups} * subgroup_size());
  Device device{.subgroup_size = subgroup_size(),
                .most_threads = static_cast<int>(threads),
                .shared_bytes = static_cast<int>(limits.maxComputeSharedMemorySize),
                .compute_units = compute_units(),
                .largest_allocation = static_cast<int64_t>(allocation)};
  if (plain) {
    device.shared_bytes = std::min(device.shared_bytes, Device::kLeastSharedBytes);
    return device;
  }
  // Software is there to test with. Its matrices take ten times as long to compile as the rest.
  const bool is_software = kind() == Offer::Kind::software;
  device.integer_dot = dot_features_.shaderIntegerDotProduct &&
                       (dot_speeds_.integerDotProduct4x8BitPackedSignedAccelerated || is_software);
  if (matrix_features_.cooperativeMatrix && features12_.vulkanMemoryModel && has_full_subgroups() &&
      !is_software)
    add_matrices(device);
  return device;
}

void Adapter::add_matrices(Device& device) const {
  const std::vector shapes = enumerate(
      VkCooperativeMatrixPropertiesKHR{.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR,
                                       .scope = VK_SCOPE_SUBGROUP_KHR},
      vk().GetPhysicalDeviceCooperativeMatrixPropertiesKHR, handle_);
  if (bf16_features_.shaderBFloat16CooperativeMatrix) {
    device.bf16_matrices =
        best_shape(shapes, VK_COMPONENT_TYPE_BFLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR);
  }
  if (features12_.shaderFloat16) {
    device.f16_matrices =
        best_shape(shapes, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR);
  }
  device.matrix_conversions = matrix2_features_.cooperativeMatrixConversions;
}

VkDevice Adapter::open() const {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = queue_family_,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features_,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions_.size()),
                                .ppEnabledExtensionNames = extensions_.data()};
  VkDevice device = nullptr;
  check(vk().CreateDevice(handle_, &info, nullptr, &device), "open the device");
  return device;
}

}  // namespace quern::vulkan
