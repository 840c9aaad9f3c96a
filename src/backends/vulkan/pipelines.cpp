#include "backends/vulkan/pipelines.h"

#include <algorithm>
#include <vector>

#include "backends/vulkan/shader_table.h"
#include "base/error.h"
#include "base/threads.h"

namespace quern::vulkan {
namespace {

constexpr uint32_t kFirstCommonConstant = 100;  // see common.glsl

std::span<const uint32_t> code_of(const std::string& name) {
  for (const Shader& shader : embedded_shaders()) {
    if (shader.name == name) return shader.code;
  }
  fail(Fault::internal, "there is no shader named {}", name);
}

class Specialization {
 public:
  Specialization(const Kernel& kernel, const Adapter& adapter) {
    uint32_t id = 0;
    for (const uint32_t value : kernel.constants) add(id++, value);
    id = kFirstCommonConstant;
    for (const uint32_t value :
         constants(kernel.threads, kernel.threads, adapter.subgroup_size(), adapter.is_lavapipe()))
      add(id++, value);
  }

  VkSpecializationInfo info() const {
    return {static_cast<uint32_t>(entries_.size()), entries_.data(),
            values_.size() * sizeof(uint32_t), values_.data()};
  }

 private:
  void add(uint32_t id, uint32_t value) {
    entries_.push_back({id, static_cast<uint32_t>(values_.size() * sizeof value), sizeof value});
    values_.push_back(value);
  }

  std::vector<VkSpecializationMapEntry> entries_;
  std::vector<uint32_t> values_;
};

}  // namespace

Pipelines::Pipelines(const Adapter& adapter, VkDevice device)
    : adapter_(adapter),
      device_(device),
      file_(adapter.properties()),
      set_layout_(device),
      layout_(device),
      cache_(device) {
  const VkDescriptorSetLayoutBinding params{0, kParamsType, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = 1,
      .pBindings = &params};
  check(vk().CreateDescriptorSetLayout(device, &set, nullptr, set_layout_.out()),
        "open the device");
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Launch)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .setLayoutCount = 1,
                                          .pSetLayouts = set_layout_.out(),
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &range};
  check(vk().CreatePipelineLayout(device, &layout, nullptr, layout_.out()), "open the device");

  const std::string saved = file_.read();
  saved_bytes_ = saved.size();
  const VkPipelineCacheCreateInfo cache{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = saved.size(),
                                        .pInitialData = saved.data()};
  check(vk().CreatePipelineCache(device, &cache, nullptr, cache_.out()), "open the device");
}

Pipelines::~Pipelines() {
  if (!entries_.empty()) save();
}

VkPipeline Pipelines::get(const Kernel& kernel) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.try_emplace(kernel, device_).first->second;
  lock.unlock();
  const std::scoped_lock compiling(entry.compiling);
  if (entry.pipeline.get() == nullptr) compile(kernel, entry.pipeline.out());
  return entry.pipeline.get();
}

void Pipelines::prepare(std::span<const Kernel> kernels, int threads) {
  const auto count = static_cast<int>(kernels.size());
  if (count == 0) return;
  parallel_for(std::min(threads, count), count, [&](int64_t index, int) { get(kernels[index]); });
  save();
}

void Pipelines::compile(const Kernel& kernel, VkPipeline* pipeline) const {
  const std::string action = "compile the shader " + kernel.shader;
  const std::span<const uint32_t> code = code_of(kernel.shader);
  const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = code.size_bytes(),
                                        .pCode = code.data()};
  Owned<VkShaderModule, &Api::DestroyShaderModule> module(device_);
  check(vk().CreateShaderModule(device_, &source, nullptr, module.out()), action.c_str());

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(adapter_.subgroup_size())};
  const Specialization specialization(kernel, adapter_);
  const VkSpecializationInfo constants = specialization.info();
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = adapter_.pins_subgroups() ? &size : nullptr,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = layout()};
  if (adapter_.has_full_subgroups())
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  check(vk().CreateComputePipelines(device_, cache_.get(), 1, &info, nullptr, pipeline),
        action.c_str());
}

// A cache only grows, so one of the same size has nothing new.
void Pipelines::save() {
  const std::scoped_lock lock(mutex_);
  size_t bytes = 0;
  const auto fetch = [&](void* data) {
    return vk().GetPipelineCacheData(device_, cache_.get(), &bytes, data) == VK_SUCCESS;
  };
  if (!fetch(nullptr) || bytes == saved_bytes_) return;
  saved_bytes_ = bytes;
  std::string data(bytes, '\0');
  if (fetch(data.data())) file_.write({data.data(), bytes});
}

}  // namespace quern::vulkan
