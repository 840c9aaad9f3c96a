#include "backends/vulkan/attention.h"

namespace quern::vulkan {

int64_t page_bytes(const Device&, const Cache& cache) {
  return int64_t{kPageSize} * cache.kv_heads * cache.head_size * 2;
}

std::optional<std::string> refuses_attention(const Device&, const Graph&, const op::Attention&) {
  return {};
}

bool accepts_attention(const Device&, Fusion, const op::Attention&) {
  return false;
}

}  // namespace quern::vulkan
