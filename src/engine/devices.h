#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/backend.h"

namespace quern {

constexpr int kMostThreads = 1024;

/// A device that `--device` can name, or a kind of which none was found.
struct FoundDevice {
  std::string name;  // "cuda", "vulkan:0", "cpu"
  std::string description;
  std::string driver;
  int64_t free_memory = 0;
  bool usable = false;
  bool chosen = false;  // by "auto"
  std::string reason;   // why it is not
};

/// In the order in which "auto" prefers them. It opens each.
std::vector<FoundDevice> find_devices();

/// Whether `open_backend` knows such a name.
bool is_device_name(std::string_view name);
void check_device_name(std::string_view name);

/// Opens "cuda", "vulkan", "vulkan:N", "cpu" or "reference". "vulkan" is the best of its devices.
/// "auto" is CUDA, or else a Vulkan device that is not software, or else the CPU. If a GPU is there
/// but has to be passed over, `notify` is told why, in one line.
std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options,
                                      const std::function<void(std::string_view)>& notify = {});

}  // namespace quern
