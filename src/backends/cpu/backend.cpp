#include "backends/cpu/backend.h"

#include <fmt/ranges.h>

#include "backends/cpu/executor.h"
#include "base/error.h"
#include "base/system.h"
#include "base/threads.h"

namespace quern {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const cpu::Kernels& kernels, const BackendOptions& options)
      : kernels_(kernels),
        threads_(options.threads > 0 ? options.threads : default_thread_count()),
        options_(options) {}

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    return fmt::format("{}, {} thread{}", kernels_.name, threads_, threads_ == 1 ? "" : "s");
  }
  int64_t available_memory() const override { return available_host_memory(); }
  double measure_bandwidth() const override { return measure_host_bandwidth(threads_); }
  int step_tokens() const override { return 512; }

  Precision activation_precision() const override { return Precision::f32; }
  std::optional<std::string> refuses(const Graph&, const Op&) const override { return {}; }
  // The other fusions only save launches, and there are none here.
  bool accepts(Fusion fusion, const Graph&, const Op&, const Bucket&) const override {
    return fusion == Fusion::gated_linear || fusion == Fusion::joined_linear ||
           fusion == Fusion::skipped_copy || fusion == Fusion::residual ||
           fusion == Fusion::input_norm || fusion == Fusion::activated_norm;
  }

  Footprint footprint(const Program& program) const override {
    return cpu::CpuExecutor::footprint(setup(program));
  }
  std::unique_ptr<Executor> load(const Program& program, const Progress& progress) const override {
    return std::make_unique<cpu::CpuExecutor>(setup(program), progress);
  }

 private:
  cpu::Setup setup(const Program& program) const {
    return {program, kernels_, threads_, options_.keep_f32, options_.cache, options_.lock_weights};
  }

  const cpu::Kernels& kernels_;
  int threads_;
  BackendOptions options_;
};

}  // namespace

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options) {
  return open_cpu_backend(options,
                          environment("QUERN_CPU_ISA").value_or(cpu_instruction_sets().front()));
}

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::available_kernels()) names.emplace_back(kernels->name);
  return names;
}

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options,
                                          std::string_view instruction_set) {
  for (const cpu::Kernels* kernels : cpu::available_kernels()) {
    if (kernels->name == instruction_set) return std::make_unique<CpuBackend>(*kernels, options);
  }
  fail(Fault::unsupported, "cannot run {} kernels here: this build and machine offer {}",
       instruction_set, fmt::join(cpu_instruction_sets(), ", "));
}

}  // namespace quern
