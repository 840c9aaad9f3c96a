#include "backends/cuda/schedule.h"

#include <algorithm>

#include "backends/cuda/kernels/probes.h"
#include "backends/cuda/scheduler.h"

namespace quern::cuda {

Scheduler::Scheduler(const Program& program, const Plan& plan, const Device& device,
                     const Workspace& workspace, WeightStore& weights)
    : program_(program),
      graph_(program.graph),
      plan_(plan),
      device_(device),
      workspace_(workspace),
      weights_(weights),
      input_(workspace.step, program, plan),
      step_(input_.step()),
      schedule_{step_} {}

Schedule Scheduler::run() {
  std::optional<int> visiting;
  size_t departure = 0;  // the cut after the last op of that visit so far
  for (op_ = 0; op_ < std::ssize(plan_.ops); ++op_) {
    const std::optional<int> visit = program_.visit_of(plan_.ops[op_]);
    if (visit && visit != visiting) {
      add_pause("matrices from the CPU");
      cut(Cut::arrival, *visit);
      visiting = visit;
    } else if (visit) {
      schedule_.cuts.erase(schedule_.cuts.begin() + static_cast<int64_t>(departure));
    }
    scratch_ = Carver(workspace_.scratch);
    std::visit([this](const auto& op) { add_op(op); }, plan_.ops[op_]);
    if (visit) {
      departure = schedule_.cuts.size();
      cut(Cut::departure);
    }
    schedule_.scratch_bytes = std::max(schedule_.scratch_bytes, scratch_.used());
  }
  return std::move(schedule_);
}

void Scheduler::add_pause(const std::string& name) {
  previous_ = {};
  schedule_.kernels.push_back({op_, name, [](const Launch& launch) {
                                 if (launch.stamp != nullptr) mark(launch);
                               }});
}

CostOf Scheduler::op_cost() const {
  return [&graph = graph_, &op = plan_.ops[op_]](const Batch& batch) {
    return cost_of(graph, op, batch);
  };
}

RopeParams Scheduler::rope_params(const std::optional<Rope>& rope) {
  if (!rope) return {};
  RopeParams params{vector(rope->frequencies), rope->magnitude, rope->axis_ends.has_value()};
  if (rope->axis_ends) std::ranges::copy(*rope->axis_ends, params.axis_ends);
  return params;
}

const float* Scheduler::vector(std::optional<WeightId> weight) {
  return weight ? weights_.vector(*weight) : nullptr;
}

Operand Scheduler::operand(std::optional<ValueId> value) const {
  if (!value) return {};
  const Slot& slot = plan_.slots[*value];
  return {Carver(workspace_.arena).at(slot.offset), slot.precision == Precision::f32};
}

Operand Scheduler::scratch_rows(int64_t count, int columns) {
  return {scratch_.take<uint16_t>(count * columns), false};
}

RowCount Scheduler::rows(ValueId value) const {
  const Bucket& bucket = plan_.bucket;
  if (graph_.values[value].rows == Rows::one) return {&step_.counts->one, 1};
  if (bucket.decode || graph_.values[value].rows == Rows::tokens)
    return {&step_.counts->tokens, bucket.tokens};
  return {&step_.counts->wanted, std::max(bucket.wanted, 1), step_.wanted};
}

Schedule schedule(const Program& program, const Plan& plan, const Device& device,
                  const Workspace& workspace, WeightStore& weights) {
  return Scheduler(program, plan, device, workspace, weights).run();
}

}  // namespace quern::cuda
