#include "backends/vulkan/products.h"

namespace quern::vulkan {

std::optional<std::string> refuses_product(const Device&, const Graph&, const Op&) {
  return {};
}

bool accepts_product(const Device&, Fusion, const Graph&, const Op&, const Bucket&) {
  return false;
}

}  // namespace quern::vulkan
