#pragma once

#include <cstdint>
#include <span>

namespace quern::vulkan {

struct Shader {
  const char* name;
  std::span<const uint32_t> code;  // SPIR-V
};

/// Defined in a file that shaders.cmake writes.
std::span<const Shader> embedded_shaders();

}  // namespace quern::vulkan
