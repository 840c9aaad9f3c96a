#include "graph/arena.h"

#include <algorithm>
#include <map>

#include "base/numeric.h"

namespace quern {
namespace {

// The residual stream sums many small terms, one bit of a score can switch an expert, and taking
// away a mean or a bias may leave only the last bits.
void choose_precisions(const Graph& graph, Precision activations, std::vector<Slot>& slots) {
  for (Slot& slot : slots) slot.precision = activations;
  slots[graph.output].precision = Precision::f32;
  const auto widen = [&](ValueId value) { slots[value].precision = Precision::f32; };
  const auto inherit = [&](ValueId from, ValueId to) {
    if (slots[from].precision == Precision::f32) widen(to);
  };
  for (ValueId value = 0; value < std::ssize(slots); ++value) {
    if (graph.values[value].rows == Rows::one) widen(value);
  }
  if (graph.rounded_sums) return;
  std::vector<int> uses(slots.size());
  for (const Op& op : graph.ops) {
    for (const ValueId input : inputs_of(op)) ++uses[input];
  }
  for (const Op& op : graph.ops) {
    std::visit(Overloaded{
                   [&](const op::Embed& embed) { widen(embed.output); },
                   [&](const op::Supply& supply) {
                     if (supply.element == Element::f32) widen(supply.output);
                   },
                   [&](const op::Add& add) {
                     // The stream is the term that also feeds the branch.
                     if (uses[add.left] > 1) widen(add.left);
                     if (uses[add.right] > 1) widen(add.right);
                     widen(add.output);
                   },
                   [&](const op::Affine& affine) {
                     if (affine.epsilon) return widen(affine.input);
                     inherit(affine.input, affine.output);
                   },
                   [&](const op::Pool& pool) { widen(pool.output); },
                   [&](const op::Experts& experts) { widen(experts.scores); },
                   [&](const op::Narrow& narrow) { inherit(narrow.input, narrow.output); },
                   [&](const op::Scale& scale) {
                     inherit(scale.input, scale.output);
                     inherit(scale.output, scale.input);
                   },
                   [](const auto&) {},
               },
               op);
  }
}

// Takes the lowest gap that is large enough. `live` maps the start of each range to its end.
int64_t take(std::map<int64_t, int64_t>& live, int64_t bytes) {
  int64_t offset = 0;
  for (const auto& [start, end] : live) {
    if (offset + bytes <= start) break;
    offset = end;
  }
  live.emplace(offset, offset + bytes);
  return offset;
}

}  // namespace

void assign_slots(const Graph& graph, Precision activations, Plan& plan) {
  plan.slots.assign(graph.values.size(), {});
  choose_precisions(graph, activations, plan.slots);

  std::vector<size_t> last_use(graph.values.size());
  for (size_t index = 0; index < plan.ops.size(); ++index) {
    for (const ValueId value : outputs_of(plan.ops[index])) last_use[value] = index;
    for (const ValueId value : inputs_of(plan.ops[index])) last_use[value] = index;
  }
  last_use[plan.output] = plan.ops.size();

  std::map<int64_t, int64_t> live;
  plan.arena_bytes = 0;
  for (size_t index = 0; index < plan.ops.size(); ++index) {
    const std::vector<ValueId> outputs = outputs_of(plan.ops[index]);
    for (const ValueId id : outputs) {
      const Value& value = graph.values[id];
      Slot& slot = plan.slots[id];
      const int64_t elements = int64_t{std::max(plan.bucket.rows(value.rows), 1)} * value.width;
      const int64_t bytes =
          round_up(elements * (slot.precision == Precision::f32 ? 4 : 2), Slot::kAlignment);
      slot.offset = take(live, bytes);
      plan.arena_bytes = std::max(plan.arena_bytes, slot.offset + bytes);
    }
    for (const auto& values : {inputs_of(plan.ops[index]), outputs}) {
      for (const ValueId id : values) {
        if (last_use[id] == index) live.erase(plan.slots[id].offset);
      }
    }
  }
}

}  // namespace quern
