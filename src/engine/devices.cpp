#include "engine/devices.h"

#include <filesystem>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/error.h"
#include "base/system.h"

namespace quern {
namespace {

std::unique_ptr<Backend> open_cuda_backend(const BackendOptions& options) {
  const auto module = (binary_folder() / "../lib/libquern-cuda.so").lexically_normal();
  if (!std::filesystem::exists(module)) {
    fail(Fault::unsupported, "this build has no CUDA backend ({} is missing): use --device cpu",
         module.string());
  }
  const auto entry = reinterpret_cast<BackendEntry>(load_symbol(module, kBackendEntry));
  return std::unique_ptr<Backend>(entry(&options));
}

std::unique_ptr<Backend> open_fastest_backend(const BackendOptions& options) {
  try {
    return open_cuda_backend(options);
  } catch (const Error&) {
    return open_cpu_backend(options);
  }
}

}  // namespace

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options) {
  if (name == "auto") return open_fastest_backend(options);
  if (name == "cuda") return open_cuda_backend(options);
  if (name == "cpu") return open_cpu_backend(options);
  if (name == "reference") return open_reference_backend(options);
  if (name == "vulkan") {
    fail(Fault::unsupported, "this version has no Vulkan backend: use --device cuda or cpu");
  }
  fail(Fault::usage, "unknown device '{}': expected auto, cpu, cuda, vulkan or reference", name);
}

}  // namespace quern
