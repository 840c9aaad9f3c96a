#include "backends/vulkan/rows.h"

namespace quern::vulkan {

std::optional<std::string> refuses_row_op(const Device&, const Graph&, const Op&) {
  return {};
}

bool accepts_row_op(const Device&, Fusion, const Graph&, const Op&) {
  return false;
}

}  // namespace quern::vulkan
