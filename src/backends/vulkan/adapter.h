#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/api.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/module.h"

namespace quern::vulkan {

/// What a physical device can do, as far as quern asks.
class Adapter {
 public:
  static std::vector<VkPhysicalDevice> all();

  explicit Adapter(VkPhysicalDevice handle);
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;

  Offer offer() const;

  // The rest are for a device without a flaw.

  /// `plain` leaves out what not every device has.
  Device device(bool plain) const;
  /// With one queue, and every feature that a shader may use.
  VkDevice open() const;

  VkPhysicalDevice handle() const { return handle_; }
  Offer::Kind kind() const;
  bool is_lavapipe() const { return properties12_.driverID == VK_DRIVER_ID_MESA_LLVMPIPE; }
  uint32_t version() const;
  const VkPhysicalDeviceProperties& properties() const { return properties_.properties; }
  /// The largest heap of the device's own memory.
  uint32_t local_heap() const;
  uint32_t queue_family() const { return queue_family_; }
  bool has_timestamps() const { return queue_.timestampValidBits > 0; }
  bool has_memory_budget() const { return uses(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME); }
  bool has_full_subgroups() const { return size_features_.computeFullSubgroups; }
  /// Whether a pipeline can be told its subgroup size, or has the usual one.
  bool pins_subgroups() const;
  int subgroup_size() const;

 private:
  void choose_queue();
  void ask_driver();
  bool uses(const char* extension) const;
  std::string flaw() const;
  int compute_units() const;
  void add_matrices(Device& device) const;

  VkPhysicalDevice handle_;
  std::vector<const char*> extensions_;  // to enable
  uint32_t queue_family_ = 0;
  VkQueueFamilyProperties queue_{};
  VkPhysicalDeviceMemoryProperties memory_{};

  // Two chains, of those that the device knows.
  VkPhysicalDeviceProperties2 properties_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties properties11_{};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): until the driver fills it
  VkPhysicalDeviceVulkan12Properties properties12_{};
  VkPhysicalDeviceMaintenance4Properties buffer_limits_{};
  VkPhysicalDeviceSubgroupSizeControlProperties sizes_{};
  VkPhysicalDeviceShaderIntegerDotProductProperties dot_speeds_{};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_cores_{};
  VkPhysicalDeviceShaderCoreProperties2AMD amd_cores_{};

  VkPhysicalDeviceFeatures2 features_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features features11_{};
  VkPhysicalDeviceVulkan12Features features12_{};
  VkPhysicalDeviceMaintenance4Features maintenance_features_{};
  VkPhysicalDeviceSubgroupSizeControlFeatures size_features_{};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot_features_{};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix_features_{};
  VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2_features_{};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16_features_{};
};

}  // namespace quern::vulkan
