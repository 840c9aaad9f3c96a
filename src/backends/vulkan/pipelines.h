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
  const void* block;
};

/// Compiles each kernel when it is first needed. Thread-safe.
class Pipelines {
 public:
  Pipelines(const Adapter& adapter, VkDevice device);
  ~Pipelines();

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
  Owned<VkPipelineLayout, &Api::DestroyPipelineLayout> layout_;
  Owned<VkPipelineCache, &Api::DestroyPipelineCache> cache_;

  std::mutex mutex_;
  std::map<Kernel, Entry> entries_;
  size_t saved_bytes_ = 0;
};

}  // namespace quern::vulkan
