// The module's entry point: opens a device, and says what it can run and fuse.
#include "graph/backend.h"

#include <algorithm>

#include "backends/gpu/bandwidth.h"
#include "backends/vulkan/attention.h"
#include "backends/vulkan/commands.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/executor.h"
#include "backends/vulkan/layout.h"
#include "backends/vulkan/module.h"
#include "backends/vulkan/products.h"
#include "backends/vulkan/rows.h"
#include "backends/vulkan/shaders/read_all.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "base/threads.h"

namespace quern::vulkan {
namespace {

Device device_for(const Adapter& adapter, const BackendOptions& options) {
  if (options.fp8) fail(Fault::unsupported, "the Vulkan backend has no FP8: leave out --fp8");
  if (options.cache != CacheFormat::bf16)
    fail(Fault::unsupported, "the Vulkan backend keeps its cache in bf16: leave out --cache q8");
  Device device = adapter.device(environment("QUERN_VULKAN_PLAIN").value_or("0") != "0");
  device.keep_f32 = options.keep_f32;
  device.batch_invariant = options.batch_invariant;
  return device;
}

bool is_product(const Op& op) {
  return std::holds_alternative<op::Embed>(op) || std::holds_alternative<op::Linear>(op) ||
         std::holds_alternative<op::Experts>(op) || std::holds_alternative<op::Filter>(op);
}

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(VkPhysicalDevice physical, const BackendOptions& options)
      : context_(physical),
        device_(device_for(context_.adapter(), options)),
        threads_(options.threads > 0 ? options.threads : default_thread_count()) {}

  std::string name() const override { return "vulkan"; }
  std::string description() const override { return context_.adapter().properties().deviceName; }
  bool is_gpu() const override { return true; }
  int64_t overhead() const override { return kOverhead; }
  Precision activation_precision() const override { return Precision::bf16; }

  // One dispatch of a long step must not keep a small GPU from its desktop for seconds.
  int step_tokens() const override {
    if (device_.compute_units >= 100) return 8192;
    return context_.adapter().kind() == Offer::Kind::discrete ? 2048 : 512;
  }
  int encoder_step_tokens() const override { return 4 * step_tokens(); }

  int64_t available_memory() const override {
    return std::max<int64_t>(context_.budget().free - kOverhead, 0);
  }

  double measure_bandwidth() const override {
    constexpr int kThreads = 256;
    constexpr int kPasses = 4;
    const int64_t most = context_.adapter().kind() == Offer::Kind::discrete ? 1 << 30 : 256 << 20;
    const int64_t bytes = std::clamp<int64_t>(available_memory() >> 20 << 20, 64 << 20, most);
    const Buffer memory(context_, bytes, Buffer::Kind::device);
    Commands commands(context_);
    commands.zero(memory);
    commands.submit();
    commands.reset();
    for (int pass = 0; pass < kPasses; ++pass) {
      commands.dispatch({{"read_all", kThreads},
                         {bytes / kThreads / kReadAllThreadBytes},
                         ReadAllParams{memory.address()}});
    }
    return gpu::best_bandwidth(kPasses * bytes, [&] {
      const Stopwatch watch;
      commands.submit();
      commands.wait();
      return watch.seconds();
    });
  }

  std::optional<std::string> refuses(const Graph& graph, const Op& op) const override {
    if (const auto* attention = std::get_if<op::Attention>(&op))
      return refuses_attention(graph, *attention);
    if (const auto* experts = std::get_if<op::Experts>(&op))
      return refuses_experts(graph, *experts);
    return {};
  }

  bool accepts(Fusion fusion, const Graph& graph, const Op& fused,
               const Bucket& bucket) const override {
    // Without the copy, other rewrites would apply in this bucket alone.
    if (fusion == Fusion::skipped_copy) return !device_.batch_invariant;
    if (std::holds_alternative<op::Attention>(fused)) return true;
    return is_product(fused) ? accepts_product(device_, fusion, graph, fused, bucket)
                             : accepts_row_op(fusion, graph, fused);
  }

  Footprint footprint(const Program& program) const override {
    return measure_program(program, device_);
  }

  std::unique_ptr<Executor> load(const Program& program, const Progress& progress) const override {
    return load_program(context_, program, device_, threads_, progress);
  }

 private:
  static constexpr int64_t kOverhead = 128 << 20;  // for pipelines, commands and staging

  mutable Context context_;
  Device device_;
  int threads_;
};

std::vector<Offer> offers() {
  std::vector<Offer> found;
  for (VkPhysicalDevice physical : Adapter::all()) found.push_back(Adapter(physical).offer());
  return found;
}

std::unique_ptr<Backend> open(int offer, const BackendOptions& options) {
  return std::make_unique<VulkanBackend>(Adapter::all().at(offer), options);
}

}  // namespace
}  // namespace quern::vulkan

extern "C" __attribute__((visibility("default")))
const quern::vulkan::Module quern_vulkan_module{quern::vulkan::offers, quern::vulkan::open};
