// What libquern-vulkan.so exports.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graph/backend.h"

namespace quern::vulkan {

/// A device that a driver offers.
struct Offer {
  enum class Kind : uint8_t { discrete, integrated, other, software };  // the best first

  std::string name;
  std::string driver;
  Kind kind = Kind::other;
  int64_t memory = 0;
  std::string flaw;  // why quern cannot use it; empty if it can
};

struct Module {
  /// Fails if there is no loader or no driver.
  std::vector<Offer> (*offers)();
  /// `offer` indexes those, and must have no flaw.
  std::unique_ptr<Backend> (*open)(int offer, const BackendOptions& options);
};
constexpr const char* kModuleSymbol = "quern_vulkan_module";

}  // namespace quern::vulkan
