#include "backends/vulkan/sampler.h"

#include "base/error.h"

namespace quern::vulkan {

Sampler::Sampler(const Device&, int, int, Heap&, Heap&) {}

void Sampler::draw(Commands&, const Drawing&, std::span<const Draw>) const {
  fail(Fault::unsupported, "the Vulkan backend cannot draw tokens");
}

}  // namespace quern::vulkan
