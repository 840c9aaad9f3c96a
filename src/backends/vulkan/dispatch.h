// One run of a compute shader, as plain data.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace quern::vulkan {

/// A shader with its specialization, which makes one pipeline.
struct Kernel {
  std::string shader;               // as CMakeLists.txt names it
  int threads = 0;                  // in a workgroup: a multiple of the subgroup size
  std::vector<uint32_t> constants;  // by constant_id, from 0

  auto operator<=>(const Kernel&) const = default;
};

/// A Kernel's constants, from integers, bools and enums.
template <typename... Values>
std::vector<uint32_t> constants(Values... values) {
  return {static_cast<uint32_t>(values)...};
}

/// Workgroups. A grid that is too long for the device is run in parts.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

struct Dispatch {
  static constexpr size_t kMostParamBytes = 768;

  /// `values` is the struct that the shader names in PARAMETERS.
  template <typename Params>
    requires(std::is_trivially_copyable_v<Params> && sizeof(Params) <= kMostParamBytes)
  Dispatch(Kernel what, Grid groups, const Params& values)
      : kernel(std::move(what)),
        grid(groups),
        params(reinterpret_cast<const uint8_t*>(&values),
               reinterpret_cast<const uint8_t*>(&values + 1)) {}

  Kernel kernel;
  Grid grid;
  std::vector<uint8_t> params;
};

}  // namespace quern::vulkan
