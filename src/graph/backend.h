#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/progress.h"
#include "graph/batch.h"
#include "graph/cost.h"
#include "graph/program.h"

namespace quern {

/// The rewrites of the fusion pass, in the order in which it tries them.
enum class Fusion : uint8_t {
  gated_linear,    // gate, up and their activation become one Linear
  joined_linear,   // Linears that read the same value become one
  skipped_copy,    // a Narrow or Supply goes, in buckets where it changes nothing
  gating,          // an activation moves into the Linear that makes its gate
  head_transform,  // the norm and rotation of Q, K and V move into Attention
  modulated_norm,  // a Modulate moves into the Norm before it
  activated_norm,  // a SiLU moves into the GroupNorm before it
  residual,        // an Add moves into the Linear, Experts or Filter before it
  input_norm,      // a Norm moves into all the Linears and Experts that read it
  normed_sum,      // an Add takes in the Norm before it, and the Scale or Norm after it
  input_sum,       // an Add moves into the first Linear that reads it
  output_clamp,    // a Clamp moves into the Norm, gated Linear or Attention before it
};

enum class CacheFormat : uint8_t { bf16, q8 };

struct BackendOptions {
  int threads = 0;        // 0: every core that the process may use
  bool keep_f32 = false;  // do not round F32 matrices to bf16
  bool fp8 = false;       // round both sides of large dense products to 8-bit floats
  /// A row's results have the same bits whatever else is in its step, and however its sequence was
  /// cut into steps.
  bool batch_invariant = false;
  CacheFormat cache = CacheFormat::bf16;
  bool lock_weights = false;  // the CPU's repacked matrices are never paged out
};

/// Bytes of device memory.
struct Footprint {
  int64_t weights = 0;
  int64_t cache = 0;
  int64_t working = 0;  // the arena and the kernels' scratch space

  int64_t total() const { return weights + cache + working; }
};

struct KernelTime {
  std::string name;  // the same in every layer
  double seconds = 0;
  Cost cost;
};

/// A loaded program: its weights, caches and arena on a device. Not thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  /// How many steps may be submitted and not yet collected.
  virtual int depth() const = 0;
  /// Starts a step. `batch` may be changed as soon as this returns.
  virtual void submit(int plan, const Batch& batch) = 0;
  /// Waits for the oldest step, and gives a token for each of its draws, valid until the next call.
  virtual std::span<const int32_t> collect() = 0;
  /// One for each of those draws, and as long-lived. Only draws that asked have a meaningful one.
  virtual std::span<const Odds> odds() const = 0;

  // The rest require that no step is in flight.

  /// Copies the leading rows of a value. The plan's output lasts until the next step.
  virtual void read(int plan, ValueId value, std::span<float> rows) = 0;
  virtual void write(int plan, ValueId value, std::span<const float> rows) = 0;
  /// Runs one op of a plan to its end.
  virtual void run_op(int plan, int op, const Batch& batch) = 0;
  /// Runs a whole step, as `submit` and `collect` do, and times each kernel.
  virtual std::vector<KernelTime> profile(int plan, const Batch& batch) = 0;
  /// The most device memory that the process has held, as the system reports it.
  virtual int64_t peak_bytes() const = 0;

  /// Computes the Handoff that is op `op` of a plan: it may `read` the inputs, and must `write` the
  /// outputs, although a step is in flight.
  using Partner = std::function<void(int plan, int op, const Batch& batch)>;
  /// `submit` and `profile` will call `partner` at each Handoff, once the ops before it are under
  /// way. Such steps must be collected one at a time.
  void hand_off_to(Partner partner) { partner_ = std::move(partner); }

 protected:
  void hand_off(int plan, int op, const Batch& batch) const { partner_(plan, op, batch); }

 private:
  Partner partner_;
};

/// A device and the kernels for it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// What `--device` calls it: "cuda".
  virtual std::string name() const = 0;
  /// For people: "NVIDIA H100 80GB HBM3", "AVX2, 8 threads".
  virtual std::string description() const = 0;
  /// A model that is too large for a GPU may spill onto the CPU.
  virtual bool is_gpu() const { return false; }
  virtual int64_t available_memory() const = 0;
  /// Device memory that the process takes beside any footprint: the driver's, kernels and staging.
  virtual int64_t overhead() const { return 0; }
  /// Times a large read of device memory, in bytes a second.
  virtual double measure_bandwidth() const = 0;
  /// The most tokens worth putting into one step.
  virtual int step_tokens() const = 0;
  /// The same for encoders, which are narrow and keep no stream waiting.
  virtual int encoder_step_tokens() const { return step_tokens(); }

  /// How values are kept, apart from the residual stream, expert scores and the output, which are
  /// always f32.
  virtual Precision activation_precision() const = 0;
  /// Why the backend cannot run this unfused op, if it cannot.
  virtual std::optional<std::string> refuses(const Graph& graph, const Op& op) const = 0;
  /// Whether the backend wants `fused`, the op that the rewrite would leave. To share one copy of
  /// the weights, the two rewrites that join matrices get the same answer in every bucket.
  virtual bool accepts(Fusion fusion, const Graph& graph, const Op& fused,
                       const Bucket& bucket) const = 0;

  /// What `load` would take, without reading any weight.
  virtual Footprint footprint(const Program& program) const = 0;
  /// `program` and this backend must outlive the result.
  virtual std::unique_ptr<Executor> load(const Program& program,
                                         const Progress& progress) const = 0;
};

/// What a backend that is a shared library exports under the name `kBackendEntry`.
using BackendEntry = Backend* (*)(const BackendOptions*);
constexpr const char* kBackendEntry = "quern_open_backend";

}  // namespace quern
