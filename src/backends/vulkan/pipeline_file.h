#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "backends/vulkan/api.h"

namespace quern::vulkan {

/// Keeps a driver's compiled pipelines from one run to the next. It only saves time, so a file that
/// cannot be read or written is no error.
class PipelineFile {
 public:
  explicit PipelineFile(const VkPhysicalDeviceProperties& device);

  /// Empty unless the file is whole, and was written for these shaders by this driver.
  std::string read() const;
  void write(std::string_view data) const;

 private:
  std::string seal(std::string_view data) const;

  std::optional<std::filesystem::path> path_;
  uint64_t version_;  // of the driver and the shaders
};

}  // namespace quern::vulkan
