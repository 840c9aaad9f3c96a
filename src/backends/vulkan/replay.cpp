#include "backends/vulkan/replay.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "backends/vulkan/context.h"

namespace quern::vulkan {
namespace {

// A desktop resets a GPU that spends a few seconds on one submission. This takes a small integrated
// one a fifth of a second.
constexpr double kLegFlops = 2e11;

// About the most work that a plan takes: a full step at the end of the longest sequence.
Batch heaviest_batch(const Program& program, const Bucket& bucket) {
  const int positions = bucket.decode ? 0 : program.capacity.page_entries * kPageSize;
  Batch batch{.tokens = std::vector<int32_t>(bucket.tokens),
              .spans = {{0, bucket.tokens, std::max(positions - bucket.tokens, 0)}},
              .wanted = std::vector<int32_t>(std::min(bucket.wanted, bucket.tokens))};
  std::iota(batch.wanted.begin(), batch.wanted.end(), bucket.tokens - batch.rows(Rows::wanted));
  return batch;
}

Replay cut_into_legs(const Recording& what) {
  const Batch batch = heaviest_batch(what.program, what.plan.bucket);
  Replay legs;
  bool has_mapped_rows = false;
  std::optional<int> present;  // the visit
  double flops = 0;
  for (int index = what.first_op; index < what.end_op; ++index) {
    const Op& op = what.plan.ops[index];
    const auto* embed = std::get_if<op::Embed>(&op);
    const std::optional<int> visit = what.program.visit_of(op);
    Leg leg{.first_op = index,
            .hands_off = std::holds_alternative<op::Handoff>(op),
            .needs_mapped_rows = embed != nullptr && embed->mapped && !has_mapped_rows,
            .visit = visit == present ? std::nullopt : visit};
    has_mapped_rows |= leg.needs_mapped_rows;
    if (visit) present = visit;
    if (legs.empty() || leg.hands_off || leg.needs_mapped_rows || leg.visit || flops > kLegFlops) {
      legs.push_back(std::move(leg));
      flops = 0;
    }
    flops += cost_of(what.program.graph, op, batch).flops;
  }
  return legs;
}

}  // namespace

Replay record(Context& context, const Recording& what, int threads) {
  const std::vector<Task>& tasks = what.schedule.tasks;
  const auto first_of = [&](int op) { return std::ranges::lower_bound(tasks, op, {}, &Task::op); };

  std::set<Kernel> kernels;
  for (auto task = first_of(what.first_op); task != first_of(what.end_op); ++task)
    kernels.insert(task->dispatch.kernel);
  context.pipelines().prepare(std::vector(kernels.begin(), kernels.end()), threads);

  Replay legs = cut_into_legs(what);
  for (size_t index = 0; index < legs.size(); ++index) {
    Leg& leg = legs[index];
    leg.commands = std::make_unique<Commands>(context);
    const auto end = first_of(index + 1 < legs.size() ? legs[index + 1].first_op : what.end_op);
    for (auto task = first_of(leg.first_op); task != end; ++task) {
      leg.commands->dispatch(task->dispatch);
      if (what.stamps != nullptr) what.stamps->mark(*leg.commands, task - tasks.begin() + 1);
    }
  }
  return legs;
}

}  // namespace quern::vulkan
