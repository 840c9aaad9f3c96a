#include "graph/ops.h"

#include <type_traits>

namespace quern {
namespace {

// Calls `use` on each field that names an input. `Typed` may be const or not.
template <typename Typed, typename Use>
void for_each_input(Typed& op, Use use) {
  using T = std::remove_const_t<Typed>;
  const auto use_any = [&](auto& value) {
    if (value) use(*value);
  };
  if constexpr (std::is_same_v<T, op::Linear>) {
    op.sum ? for_each_input(*op.sum, use) : use(op.input);
    if (op.gating) use(op.gating->up);
  } else if constexpr (std::is_same_v<T, op::Activate>) {
    use(op.gate);
    use(op.up);
  } else if constexpr (std::is_same_v<T, op::Attention>) {
    use(op.query);
    use_any(op.key);
    use_any(op.value);
  } else if constexpr (std::is_same_v<T, op::Handoff>) {
    for (auto& input : op.inputs) use(input);
  } else if constexpr (requires { op.left; }) {
    use(op.left);
    use(op.right);
  } else if constexpr (requires { op.input; }) {
    use(op.input);
  }
  const auto use_source = [&](auto& modulation) {
    if (modulation) use(modulation->source);
  };
  if constexpr (std::is_same_v<T, op::Modulate>) use(op.modulation.source);
  if constexpr (std::is_same_v<T, op::Norm>) use_source(op.modulation);
  if constexpr (std::is_same_v<T, op::Add>) {
    use_source(op.right_modulation);
    if (op.next) use_source(op.next->modulation);
  }
  if constexpr (requires { op.rest; }) use_any(op.rest);
  if constexpr (requires { op.scores; }) use(op.scores);
  if constexpr (requires { op.residual; }) use_any(op.residual);
}

// Collects weights from the parts of ops, skipping those that are absent.
struct WeightList {
  std::vector<WeightId> ids;

  void add_one(WeightId id) { ids.push_back(id); }
  void add_one(const RmsNorm& norm) { add(norm.gain); }
  void add_one(const Rope& rope) { add(rope.frequencies); }
  void add_one(const Projection& projection) { add(projection.weight, projection.bias); }
  void add_one(const HeadTransform& head) { add(head.norm, head.rope); }
  void add_one(const op::Norm& op) { add(op.norm); }
  void add_one(const op::Add& op) { add(op.right_norm, op.next); }
  template <typename T>
  void add_one(const std::optional<T>& part) {
    if (part) add_one(*part);
  }

  template <typename... Parts>
  void add(const Parts&... parts) {
    (add_one(parts), ...);
  }
};

}  // namespace

std::vector<ValueId> inputs_of(const Op& op) {
  std::vector<ValueId> inputs;
  const auto note = [&](ValueId input) { inputs.push_back(input); };
  std::visit([&](const auto& typed) { for_each_input(typed, note); }, op);
  return inputs;
}

void replace_input(Op& op, ValueId from, ValueId to) {
  const auto replace = [&](ValueId& input) {
    if (input == from) input = to;
  };
  std::visit([&](auto& typed) { for_each_input(typed, replace); }, op);
}

std::vector<ValueId> outputs_of(const Op& op) {
  return std::visit(Overloaded{
                        [](const op::Linear& linear) {
                          std::vector<ValueId> outputs = linear.outputs;
                          if (linear.sum) outputs.push_back(linear.sum->output);
                          return outputs;
                        },
                        [](const op::Add& add) {
                          return add.next ? std::vector{add.output, add.next->output}
                                          : std::vector{add.output};
                        },
                        [](const op::Handoff& handoff) { return handoff.outputs; },
                        [](const auto& other) { return std::vector{other.output}; },
                    },
                    op);
}

std::vector<WeightId> weights_of(const Op& op) {
  WeightList list;
  std::visit(
      Overloaded{
          [&](const op::Embed& embed) { list.add(embed.table); },
          [&](const op::Norm& norm) { list.add(norm); },
          [&](const op::Affine& affine) { list.add(affine.gain, affine.bias); },
          [&](const op::Rotate& rotate) { list.add(rotate.rope); },
          [&](const op::Add& add) { list.add(add); },
          [&](const op::Linear& linear) {
            for (const Projection& projection : linear.projections) list.add(projection);
            list.add(linear.norm, linear.sum);
          },
          [&](const op::Convolve& convolve) { list.add(convolve.weight); },
          [&](const op::Filter& filter) { list.add(filter.projection); },
          [&](const op::GroupNorm& norm) { list.add(norm.gain, norm.bias); },
          [&](const op::Attention& it) {
            list.add(it.sinks, it.relative_keys, it.query_transform, it.key_transform,
                     it.value_transform);
          },
          [&](const op::Experts& it) { list.add(it.gate, it.up, it.down, it.norm, it.scales); },
          [](const auto&) {},
      },
      op);
  return list.ids;
}

}  // namespace quern
