#include "backends/reference/backend.h"

#include "backends/reference/executor.h"
#include "base/error.h"
#include "base/system.h"
#include "base/threads.h"

namespace quern {
namespace {

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(int threads) : threads_(threads) {}

  std::string name() const override { return "reference"; }
  std::string description() const override {
    return fmt::format("plain f32, {} threads", threads_);
  }
  int64_t available_memory() const override { return available_host_memory(); }
  double measure_bandwidth() const override { return measure_host_bandwidth(threads_); }
  int step_tokens() const override { return 512; }

  Precision activation_precision() const override { return Precision::f32; }
  std::optional<std::string> refuses(const Graph&, const Op&) const override { return {}; }
  bool accepts(Fusion, const Graph&, const Op&, const Bucket&) const override { return false; }

  Footprint footprint(const Program& program) const override {
    Footprint bytes{.working = program.arena_bytes()};
    for (const Weight& weight : program.graph.weights) bytes.weights += weight.bytes();
    for (const Cache& cache : program.graph.caches) {
      bytes.cache += ReferenceExecutor::cache_floats(program, cache) * int64_t{sizeof(float)};
    }
    return bytes;
  }

  std::unique_ptr<Executor> load(const Program& program, const Progress&) const override {
    return std::make_unique<ReferenceExecutor>(program, threads_);
  }

 private:
  int threads_;
};

}  // namespace

std::unique_ptr<Backend> open_reference_backend(const BackendOptions& options) {
  return std::make_unique<ReferenceBackend>(options.threads > 0 ? options.threads
                                                                : default_thread_count());
}

}  // namespace quern
