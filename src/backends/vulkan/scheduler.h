// From a plan's ops to dispatches. Each kind of op has an `add_op(Scheduler&, const op::Kind&)`.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/gpu/carver.h"
#include "backends/gpu/step_input.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/dispatch.h"
#include "backends/vulkan/shaders/shared.h"
#include "graph/cost.h"

namespace quern::vulkan {

class WeightStore;
struct Workspace;

struct Task {
  int op = 0;  // in the plan
  std::string name;
  Dispatch dispatch;
  CostOf cost;  // empty: it reads no weights or cache
};

struct Schedule {
  std::vector<Task> tasks;
  int64_t scratch_bytes = 0;
};

/// What an op may know and ask for while it adds its dispatches. They are recorded once for the
/// plan's bucket, so workgroups past a step's RowCount must return at once. An op is scheduled
/// twice, the first time only to measure, and must ask for the same memory both times.
class Scheduler {
 public:
  Scheduler(const Program& program, const Plan& plan, const Device& device,
            const Workspace& workspace, WeightStore& weights, uint8_t* scratch);
  Schedule run();

  const Graph& graph() const { return program_.graph; }
  const Bucket& bucket() const { return plan_.bucket; }
  const Device& device() const { return device_; }
  const Workspace& workspace() const { return workspace_; }
  WeightStore& weights() const { return weights_; }
  const Step& step() const { return input_.step(); }
  /// The rows of a mapped table, as kPackedRows packs them, that become `value`.
  const uint8_t* mapped_rows(ValueId value) const { return input_.mapped_rows(value); }

  /// `part` tells an op's dispatches apart in a profile.
  template <typename Params>
  void add(Kernel kernel, Grid grid, const Params& params, const std::string& part = "",
           CostOf cost = {}) {
    add({std::move(kernel), grid, params}, part, std::move(cost));
  }
  CostOf op_cost() const;

  /// Memory that lasts until the op ends.
  template <typename T = uint8_t>
  T* scratch(int64_t count) {
    return scratch_.take<T>(count);
  }
  Operand scratch_rows(int64_t count, int columns, Precision precision = Precision::bf16);

  /// These two are null for nothing.
  Operand operand(std::optional<ValueId> value) const;
  const float* vector(std::optional<WeightId> weight) const;
  RowCount rows(ValueId value) const;
  int width(ValueId value) const { return graph().values[value].width; }
  int columns(WeightId weight) const { return static_cast<int>(graph().weights[weight].columns); }

 private:
  void add(Dispatch dispatch, const std::string& part, CostOf cost);

  const Program& program_;
  const Plan& plan_;
  const Device& device_;
  const Workspace& workspace_;
  WeightStore& weights_;
  StepInput input_;
  Carver scratch_;
  Schedule schedule_;
  int op_ = 0;
};

}  // namespace quern::vulkan
