#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>

#include "backends/vulkan/adapter.h"
#include "backends/vulkan/dispatch.h"
#include "backends/vulkan/pipeline_file.h"

namespace quern::vulkan {

/// Every shader's push constants, as common.glsl declares them.
struct Launch {
  uint32_t first_group[3];
  const void* readable;
};

/// Compiles each kernel when it is first needed. Thread-safe.
class Pipelines {
 public:
  /// The one descriptor, which holds a dispatch's parameters.
  static constexpr VkDescriptorType kParamsType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;

  Pipelines(const Adapter& adapter, VkDevice device);
  ~Pipelines();

  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  VkPipelineLayout layout() const { return layout_.get(); }
  VkPipeline get(const Kernel& kernel);
  /// Compiles many at once.
  void prepare(std::span<const Kernel> kernels, int threads);

 private:
  struct Entry {
    explicit Entry(VkDevice device) : pipeline(device) {}

    std::mutex compiling;
    Owned<VkPipeline, &Api::DestroyPipeline> pipeline;
  };

  void compile(const Kernel& kernel, VkPipeline* pipeline) const;
  void save();

  const Adapter& adapter_;
  VkDevice device_;
  PipelineFile file_;
  Owned<VkDescriptorSetLayout, &Api::DestroyDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout, &Api::DestroyPipelineLayout> layout_;
  Owned<VkPipelineCache, &Api::DestroyPipelineCache> cache_;

  std::mutex mutex_;
  std::map<Kernel, Entry> entries_;
  size_t saved_bytes_ = 0;
};

}  // namespace quern::vulkan
