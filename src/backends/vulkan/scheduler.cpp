#include "backends/vulkan/scheduler.h"

#include <algorithm>

#include "backends/vulkan/attention.h"
#include "backends/vulkan/products.h"
#include "backends/vulkan/rows.h"
#include "backends/vulkan/weights.h"
#include "backends/vulkan/workspace.h"

namespace quern::vulkan {
namespace {

void add_op(Scheduler& /*scheduler*/, const op::Handoff& /*op*/) {}

}  // namespace

Scheduler::Scheduler(const Program& program, const Plan& plan, const Device& device,
                     const Workspace& workspace, WeightStore& weights, uint8_t* scratch)
    : program_(program),
      plan_(plan),
      device_(device),
      workspace_(workspace),
      weights_(weights),
      input_(workspace.step, program, plan, kPackedRows),
      scratch_(scratch) {}

Schedule Scheduler::run() {
  for (op_ = 0; op_ < std::ssize(plan_.ops); ++op_) {
    scratch_ = Carver(scratch_.at(0));
    std::visit([this](const auto& op) { add_op(*this, op); }, plan_.ops[op_]);
    schedule_.scratch_bytes = std::max(schedule_.scratch_bytes, scratch_.used());
  }
  return std::move(schedule_);
}

void Scheduler::add(Dispatch dispatch, const std::string& part, CostOf cost) {
  const std::string name = describe(graph(), plan_.ops[op_]) + (part.empty() ? "" : ": " + part);
  schedule_.tasks.push_back({op_, name, std::move(dispatch), std::move(cost)});
}

CostOf Scheduler::op_cost() const {
  return [&graph = graph(), &op = plan_.ops[op_]](const Batch& batch) {
    return cost_of(graph, op, batch);
  };
}

Operand Scheduler::scratch_rows(int64_t count, int columns, Precision precision) {
  const bool f32 = precision == Precision::f32;
  return {scratch(count * columns * (f32 ? 4 : 2)), f32};
}

Operand Scheduler::operand(std::optional<ValueId> value) const {
  if (!value) return {};
  const Slot& slot = plan_.slots[*value];
  return {workspace_.arena + slot.offset, slot.precision == Precision::f32};
}

const float* Scheduler::vector(std::optional<WeightId> weight) const {
  return weight ? weights_.vector(*weight) : nullptr;
}

RowCount Scheduler::rows(ValueId value) const {
  const Rows kind = graph().values[value].rows;
  if (kind == Rows::one) return {.capacity = 1};
  // A step has at least one token, so a bucket of one spares its kernels the wait for the count.
  if (bucket().decode || kind == Rows::tokens)
    return {bucket().tokens == 1 ? nullptr : &step().counts->tokens, nullptr, bucket().tokens};
  return {&step().counts->wanted, step().wanted, std::max(bucket().wanted, 1)};
}

}  // namespace quern::vulkan
