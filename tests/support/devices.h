#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "base/system.h"

namespace quern::testing {

/// Names a case by its device.
inline std::string device_name(const ::testing::TestParamInfo<std::string>& device) {
  return device.param;
}

/// Gives the backend behind a name such as "vulkan_plain", and sets the switch for that path.
inline std::string select_path(const std::string& device) {
  ::setenv("QUERN_CUDA_GENERAL", device == "cuda_general" ? "1" : "0", 1);
  ::setenv("QUERN_VULKAN_PLAIN", device == "vulkan_plain" ? "1" : "0", 1);
  return device.substr(0, device.find('_'));
}

/// Whether tests skip a device that does not open. `./dev test` names a Vulkan driver, which must.
inline bool may_be_missing(const std::string& device) {
  return device.starts_with("cuda") ||
         (device.starts_with("vulkan") && !environment("VK_DRIVER_FILES"));
}

inline bool has_q8_cache(const std::string& device) {
  return device.starts_with("cpu") || device.starts_with("cuda");
}

}  // namespace quern::testing
