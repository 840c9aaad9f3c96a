// The module's entry point: finds the GPU, and says what it can run and fuse.
#include "graph/backend.h"

#include <algorithm>
#include <filesystem>

#include "backends/cuda/executor.h"
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/pictures.h"
#include "backends/cuda/kernels/probes.h"
#include "backends/cuda/resources.h"
#include "backends/cuda/schedule.h"
#include "backends/gpu/bandwidth.h"
#include "base/error.h"
#include "base/system.h"
#include "base/threads.h"

namespace quern::cuda {
namespace {

using Reason = std::optional<std::string>;

constexpr int kGeneralSharedBytes = 99 << 10;  // what every gaming card has
constexpr int64_t kLoadingBytes = 256 << 20;   // for kernels, graphs and staging

cudaDeviceProp find_gpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail(Fault::unsupported, "found no NVIDIA driver for CUDA {} or later", CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess || count == 0)
    fail(Fault::unsupported, "found no NVIDIA GPU: {}", cudaGetErrorString(status));
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0), "describe the GPU");
  if (gpu.major < 8)
    fail(Fault::unsupported, "{} is sm_{}{}, but quern needs sm_80 or later", gpu.name, gpu.major,
         gpu.minor);
  check(cudaSetDevice(0), "open the GPU");
  return gpu;
}

Device limits_of(const cudaDeviceProp& gpu, const BackendOptions& options) {
  const int architecture = compiled_architecture();
  if (architecture == 0) {
    fail(Fault::unsupported, "this build has no code for {}; rebuild with CUDAARCHS={}{}", gpu.name,
         gpu.major, gpu.minor);
  }
  Device device{gpu.multiProcessorCount, static_cast<int>(gpu.sharedMemPerBlockOptin)};
  device.overlap = architecture == 90;
  device.hopper = kHopperKernels && architecture == 90 && gpu.major == 9;
  if (!device.hopper) device.shared_bytes = std::min(device.shared_bytes, kGeneralSharedBytes);
  if (options.fp8 && !device.hopper)
    fail(Fault::unsupported, "FP8 needs quern's Hopper kernels, which are not in use on {}",
         gpu.name);
  if (options.fp8 && options.batch_invariant)
    fail(Fault::unsupported, "FP8 cannot be combined with deterministic results");
  device.fp8 = options.fp8;
  device.batch_invariant = options.batch_invariant;
  device.q8_cache = options.cache == CacheFormat::q8;
  return device;
}

Reason refuses_projection(const Weight& weight) {
  if (weight.columns % 8 == 0) return {};
  return fmt::format("{} has {} columns, which is not a multiple of 8", weight.name,
                     weight.columns);
}

Reason refuses_experts(const Graph& graph, const op::Experts& experts) {
  const Weight& gate = graph.weights[experts.gate.weight];
  const Weight& up = graph.weights[experts.up.weight];
  if (gate.matrices > Router::kMostExperts || experts.active > Router::kMostActive) {
    return fmt::format("it chooses {} of {} experts, and the limit is {} of {}", experts.active,
                       gate.matrices, Router::kMostActive, Router::kMostExperts);
  }
  if (gate.encoding != up.encoding) {
    return fmt::format("{} is {} but {} is {}", gate.name, to_string(gate.encoding), up.name,
                       to_string(up.encoding));
  }
  const Reason reason = refuses_projection(gate);
  return reason ? reason : refuses_projection(graph.weights[experts.down.weight]);
}

Reason refuses_attention(const Graph& graph, const op::Attention& attention) {
  const int head_size = graph.caches[attention.cache].head_size;
  if (head_size % 2 == 0 && head_size <= kLargestHead && attention.scale > 0) return {};
  return fmt::format(
      "heads must be even and at most {} wide, with a positive scale; these are {} wide",
      kLargestHead, head_size);
}

Reason refuses_norm(const Weight& gain, int limit = NormalizeParams::kLongestRun) {
  if (gain.columns <= limit) return {};
  return fmt::format("{} spans {} columns, and the limit is {}", gain.name, gain.columns, limit);
}

bool norms_whole_rows(const Graph& graph, const op::Add& add) {
  return !add.right_norm ||
         graph.weights[add.right_norm->gain].columns == graph.values[add.output].width;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendOptions& options, bool from_ptx)
      : options_(options),
        from_ptx_(from_ptx),
        gpu_(find_gpu()),
        device_(limits_of(gpu_, options)) {
    if (options_.threads <= 0) options_.threads = default_thread_count();
  }

  std::string name() const override { return "cuda"; }
  std::string description() const override {
    if (!from_ptx_) return gpu_.name;
    return fmt::format("{}, general path from compute_{} PTX", gpu_.name, compiled_architecture());
  }
  bool is_gpu() const override { return true; }
  int step_tokens() const override { return 8192; }
  int encoder_step_tokens() const override { return 32768; }
  Precision activation_precision() const override { return Precision::bf16; }

  int64_t available_memory() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report its memory");
    return std::max<int64_t>(static_cast<int64_t>(free) - kLoadingBytes, 0);
  }

  // The runtime cannot tell this process's memory from another's. Most of a context is a stack for
  // each thread that the card can hold.
  int64_t overhead() const override {
    constexpr int64_t kContextBytes = 96 << 20;
    constexpr int64_t kThreadBytes = 2 << 10;
    return kContextBytes +
           kThreadBytes * gpu_.multiProcessorCount * gpu_.maxThreadsPerMultiProcessor +
           kLoadingBytes;
  }

  double measure_bandwidth() const override {
    constexpr int kReads = 4;
    const int64_t bytes = std::clamp<int64_t>(available_memory() >> 20 << 20, 128 << 20, 1 << 30);
    const DeviceMemory memory = allocate_device(bytes);
    const Stream stream = create_stream();
    const Event start = create_event(cudaEventDefault);
    const Event end = create_event(cudaEventDefault);
    check(cudaMemsetAsync(memory.get(), 0x5a, bytes, stream.get()), "clear memory");
    return gpu::best_bandwidth(kReads * bytes, [&] {
      check(cudaEventRecord(start.get(), stream.get()), "time a kernel");
      for (int read = 0; read < kReads; ++read)
        read_all({device_, stream.get()}, {memory.get(), bytes});
      check(cudaEventRecord(end.get(), stream.get()), "time a kernel");
      finish(stream.get());
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time a kernel");
      return 1e-3 * milliseconds;
    });
  }

  Reason refuses(const Graph& graph, const Op& op) const override {
    return std::visit(
        Overloaded{
            [&](const op::Linear& linear) {
              return refuses_projection(graph.weights[linear.projections[0].weight]);
            },
            [&](const op::Experts& experts) { return refuses_experts(graph, experts); },
            [&](const op::Attention& attention) { return refuses_attention(graph, attention); },
            [&](const op::Filter& filter) {
              const Weight& weight = graph.weights[filter.projection.weight];
              return is_float(weight.encoding.type) ? Reason() : weight.name + " is quantized";
            },
            [&](const op::GroupNorm& norm) {
              return refuses_norm(graph.weights[norm.gain], GroupNormParams::kMostChannels);
            },
            [&](const op::Norm& norm) { return refuses_norm(graph.weights[norm.norm.gain]); },
            [&](const op::Affine& affine) {
              return affine.epsilon ? refuses_norm(graph.weights[affine.gain]) : Reason();
            },
            [](const op::Embed& embed) {
              return embed.mapped && embed.axis ? Reason("a mapped table is read by id alone")
                                                : Reason();
            },
            [](const auto&) { return Reason(); },
        },
        op);
  }

  bool accepts(Fusion fusion, const Graph& graph, const Op& fused,
               const Bucket& bucket) const override {
    const auto* linear = std::get_if<op::Linear>(&fused);
    switch (fusion) {
      case Fusion::gated_linear:
        return graph.weights[linear->projections[0].weight].encoding ==
               graph.weights[linear->projections[1].weight].encoding;
      case Fusion::joined_linear: return linear->projections.size() <= Epilogue::kMostDestinations;
      case Fusion::gating:
      case Fusion::input_norm:
        return runs_as_matvec(device_, options_.keep_f32, graph, fused, bucket);
      case Fusion::head_transform: return !std::get<op::Attention>(fused).relative_keys;
      // Without the copy, other rewrites would apply in this bucket alone.
      case Fusion::skipped_copy: return !device_.batch_invariant;
      case Fusion::modulated_norm:
      case Fusion::activated_norm:
      case Fusion::residual:
      case Fusion::output_clamp: return true;
      case Fusion::normed_sum: {
        const auto& add = std::get<op::Add>(fused);
        return !add.next || norms_whole_rows(graph, add);
      }
      case Fusion::input_sum:
        return bucket.rows(graph.values[linear->input].rows) == 1 && linear->sum &&
               norms_whole_rows(graph, *linear->sum) &&
               runs_as_matvec(device_, options_.keep_f32, graph, fused, bucket);
    }
    return false;
  }

  Footprint footprint(const Program& program) const override {
    return measure_program(program, device_, options_);
  }

  std::unique_ptr<Executor> load(const Program& program, const Progress& progress) const override {
    return load_program(program, device_, options_, progress);
  }

 private:
  BackendOptions options_;
  bool from_ptx_;
  cudaDeviceProp gpu_;
  Device device_;
};

// The driver would rather take machine code than PTX, so the PTX is in a module of its own. That
// one also serves a GPU that this one has no code for.
Backend* open(const BackendOptions& options) {
  find_gpu();
  const bool forced = environment("QUERN_CUDA_GENERAL").value_or("0") != "0";
  const auto module = binary_folder() / "libquern-cuda-ptx.so";
  if ((forced || compiled_architecture() == 0) && std::filesystem::exists(module))
    return reinterpret_cast<BackendEntry>(load_symbol(module, "quern_open_ptx_backend"))(&options);
  if (forced) {
    fail(Fault::unsupported, "QUERN_CUDA_GENERAL needs {}, which is missing: build quern-cuda-ptx",
         module.string());
  }
  return new CudaBackend(options, false);
}

}  // namespace
}  // namespace quern::cuda

extern "C" {

__attribute__((visibility("default"))) quern::Backend* quern_open_backend(
    const quern::BackendOptions* options) {
  return quern::cuda::open(*options);
}

__attribute__((visibility("default"))) quern::Backend* quern_open_ptx_backend(
    const quern::BackendOptions* options) {
  return new quern::cuda::CudaBackend(*options, true);
}
}
