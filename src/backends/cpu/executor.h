#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/attention.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/pictures.h"
#include "backends/cpu/projector.h"
#include "graph/host_executor.h"

namespace quern::cpu {

class CpuExecutor final : public HostExecutor {
 public:
  CpuExecutor(const Setup& setup, const Progress& progress);
  static Footprint footprint(const Setup& setup);

 private:
  /// Cosines and sines for each row of a step, which all layers with the same angles share.
  struct Turns {
    std::vector<std::optional<Coordinates>> places;  // that each row was last computed for
    std::vector<float> values;                       // [row][head]
  };

  void compute(int plan, int op, const Batch& batch) override;
  void run(const op::Embed& op);
  void run(const op::Supply& op);
  void run(const op::Norm& op);
  void run(const op::Affine& op);
  void run(const op::Rotate& op);
  void run(const op::Activate& op);
  void run(const op::Apply& op);
  void run(const op::Clamp& op);
  void run(const op::Scale& op);
  void run(const op::Multiply& op);
  void run(const op::Modulate& op);
  void run(const op::Add& op);
  void run(const op::Linear& op);
  void run(const op::Convolve& op);
  void run(const op::Filter& op);
  void run(const op::Enlarge& op);
  void run(const op::GroupNorm& op);
  void run(const op::Attention& op);
  void run(const op::Experts& op);
  void run(const op::Narrow& op);
  void run(const op::Pool& op);
  void run(const op::Handoff& /*op*/) { hand_off(plan_, op_, *batch_); }

  /// The cosines and sines for one row of a rotation, computed if they are not at hand.
  const float* turn(const op::Rotate& op, Turns& turns, int index);
  /// Reduces the rows `first` to `last` of a value.
  void reduce(ValueId input, int first, int last, Pooling pooling, float* out);

  int width(ValueId value) const { return setup_.graph().values[value].width; }
  int rows(ValueId value) const { return batch_->rows(setup_.graph().values[value].rows); }
  int token_of(ValueId value, int index) const {
    return batch_->token_of(setup_.graph().values[value].rows, index);
  }
  int columns(WeightId id) const { return static_cast<int>(setup_.graph().weights[id].columns); }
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
  PictureFilter filter_;
  GroupNormalizer normalizer_;
  std::vector<float> factors_;  // of a modulation
  std::map<std::pair<WeightId, decltype(Rope::axis_ends)>, Turns> turns_;
  std::vector<Projector::Output> outputs_;
  int plan_ = 0;
  int op_ = 0;
  const Batch* batch_ = nullptr;
};

}  // namespace quern::cpu
