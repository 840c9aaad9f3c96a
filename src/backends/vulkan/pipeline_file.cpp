#include "backends/vulkan/pipeline_file.h"

#include <functional>
#include <span>

#include "backends/vulkan/shader_table.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/output_file.h"
#include "base/system.h"
#include "graph/sampling.h"

namespace quern::vulkan {
namespace {

namespace fs = std::filesystem;

template <typename T>
uint64_t hash_with(uint64_t hash, std::span<const T> values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  return mix_bits(hash + std::hash<std::string_view>()(bytes));
}

std::optional<fs::path> cache_folder() {
  if (const auto folder = environment("XDG_CACHE_HOME")) return *folder;
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache";
  return {};
}

}  // namespace

PipelineFile::PipelineFile(const VkPhysicalDeviceProperties& device)
    : path_(cache_folder()),
      version_(hash_with<uint8_t>(device.driverVersion, device.pipelineCacheUUID)) {
  if (path_) *path_ /= fmt::format("quern/vulkan/{:04x}-{:04x}", device.vendorID, device.deviceID);
  for (const Shader& shader : embedded_shaders()) version_ = hash_with(version_, shader.code);
}

// The file's first line. Drivers trust what they are given, and may crash on damage.
std::string PipelineFile::seal(std::string_view data) const {
  return fmt::format("{:016x}\n", hash_with<char>(version_, data));
}

std::string PipelineFile::read() const {
  if (!path_) return {};
  try {
    const MappedFile file(*path_);
    const std::string_view data = file.text().substr(file.text().find('\n') + 1);
    return std::string(file.text().starts_with(seal(data)) ? data : "");
  } catch (const Error&) {
    return {};
  }
}

void PipelineFile::write(std::string_view data) const {
  if (!path_) return;
  try {
    fs::create_directories(path_->parent_path());
    OutputFile file(*path_);
    file.write(seal(data));
    file.write(data);
    file.commit();
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace quern::vulkan
