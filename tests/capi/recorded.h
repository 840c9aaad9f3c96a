// The engine's own headers cannot meet quern.hpp, whose names they share, so they stay behind this.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace quern::testing {

/// What transformers gave for a tiny model.
struct Recorded {
  explicit Recorded(const std::string& name);

  /// The relative error of the logits that follow the first `count` ids.
  double error_after(size_t count, std::span<const float> actual) const;

  std::vector<int32_t> ids;
  std::vector<float> logits;
};

/// Whether a device that does not open is a reason to skip.
bool is_optional(const std::string& device);

}  // namespace quern::testing
