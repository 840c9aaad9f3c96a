#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/backend.h"
#include "graph/host_sampler.h"

namespace quern {

/// What backends that compute in host memory share: an f32 arena, stepping and sampling.
class HostExecutor : public Executor {
 public:
  explicit HostExecutor(const Program& program);

  int depth() const override { return 1; }
  void submit(int plan, const Batch& batch) override;
  std::span<const int32_t> collect() override { return sampled_; }
  std::span<const Odds> odds() const override { return odds_; }
  void read(int plan, ValueId value, std::span<float> rows) override;
  void write(int plan, ValueId value, std::span<const float> rows) override;
  void run_op(int plan, int op, const Batch& batch) override;
  std::vector<KernelTime> profile(int plan, const Batch& batch) override;
  int64_t peak_bytes() const override;

 protected:
  /// Called only for ops that have at least one row to compute.
  virtual void compute(int plan, int op, const Batch& batch) = 0;

  const Program& program() const { return program_; }
  float* data(int plan, ValueId value);
  /// For each token of the batch at hand: its id, with earlier draws filled in, and its position.
  std::span<const int32_t> tokens() const { return tokens_; }
  std::span<const int32_t> positions() const { return positions_; }

 private:
  void begin(const Batch& batch);
  void compute_if_needed(int plan, int op, const Batch& batch);
  void sample(int plan, const Batch& batch);

  struct alignas(Slot::kAlignment) ArenaBlock {
    float values[Slot::kAlignment / sizeof(float)];
  };

  const Program& program_;
  std::unique_ptr<ArenaBlock[]> arena_;
  std::vector<std::vector<Rows>> op_rows_;  // [plan][op]
  std::vector<int32_t> tokens_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> sampled_;
  std::vector<Odds> odds_;
  std::vector<float> unadjusted_;  // a copy of the row whose Odds are wanted
  HostSampler sampler_;
};

/// Times `threads` threads reading a buffer far larger than the caches, in bytes a second.
double measure_host_bandwidth(int threads);

}  // namespace quern
