#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/cpu/attention.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/projector.h"
#include "graph/host_executor.h"

namespace quern::cpu {

class CpuExecutor final : public HostExecutor {
 public:
  CpuExecutor(const Setup& setup, const Progress& progress);
  static Footprint footprint(const Setup& setup);

 private:
  /// Cosines and sines for each row of a step, which all layers with the same frequencies share.
  struct Turns {
    std::vector<int> positions;  // that each row was last computed for
    std::vector<float> values;   // [row][head]
  };

  void compute(int plan, int op, const Batch& batch) override;
  void run(const op::Embed& op);
  void run(const op::Norm& op);
  void run(const op::Rotate& op);
  void run(const op::Linear& op);
  void run(const op::Activate& op);
  void run(const op::Scale& op);
  void run(const op::Add& op);
  void run(const op::Attention& op);
  void run(const op::Experts& op);
  void run(const op::Narrow& op);
  void run(const auto&) {}  // refused at load

  int width(ValueId value) const { return setup_.graph().values[value].width; }
  int rows(ValueId value) const { return batch_->rows(setup_.graph().values[value].rows); }
  /// Null for no value.
  float* row(std::optional<ValueId> value, int64_t index = 0) {
    return value ? data(plan_, *value) + index * width(*value) : nullptr;
  }

  Setup setup_;
  Weights weights_;
  ThreadPool pool_;
  Projector projector_;
  ExpertMixer mixer_;
  Attender attender_;
  std::map<WeightId, Turns> turns_;  // by frequencies
  std::vector<Projector::Output> outputs_;
  int plan_ = 0;
  const Batch* batch_ = nullptr;
};

}  // namespace quern::cpu
