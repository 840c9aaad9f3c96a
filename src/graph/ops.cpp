#include "graph/ops.h"

#include <type_traits>

namespace quern {
namespace {

// Calls `use` on each input field. `AnyOp` may be const or not.
template <typename AnyOp, typename Use>
void for_each_input(AnyOp& any, Use use) {
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.input; }) use(op.input);
        if constexpr (requires { op.scores; }) use(op.scores);
        if constexpr (requires { op.left; }) {
          use(op.left);
          use(op.right);
        }
        if constexpr (requires { op.query; }) {
          use(op.query);
          use(op.key);
          use(op.value);
        }
        if constexpr (std::is_same_v<std::decay_t<decltype(op)>, op::Activate>) {
          use(op.gate);
          use(op.up);
        }
        if constexpr (requires { op.residual; }) {
          if (op.residual) use(*op.residual);
        }
      },
      any);
}

}  // namespace

std::vector<ValueId> inputs_of(const Op& op) {
  std::vector<ValueId> inputs;
  for_each_input(op, [&](ValueId input) { inputs.push_back(input); });
  return inputs;
}

void replace_input(Op& op, ValueId from, ValueId to) {
  for_each_input(op, [&](ValueId& input) {
    if (input == from) input = to;
  });
}

std::vector<ValueId> outputs_of(const Op& op) {
  return std::visit(
      Overloaded{[](const op::Linear& linear) { return linear.outputs; },
                 [](const auto& other) { return std::vector<ValueId>{other.output}; }},
      op);
}

std::vector<WeightId> weights_of(const Op& op) {
  std::vector<WeightId> weights;
  const auto add_norm = [&](const std::optional<RmsNorm>& norm) {
    if (norm) weights.push_back(norm->gain);
  };
  const auto add_projections = [&](const std::vector<Projection>& projections) {
    for (const Projection& projection : projections) {
      weights.push_back(projection.weight);
      if (projection.bias) weights.push_back(*projection.bias);
    }
  };
  std::visit(
      Overloaded{
          [&](const op::Embed& embed) { weights.push_back(embed.table); },
          [&](const op::Norm& norm) { add_norm(norm.norm); },
          [&](const op::Rotate& rotate) { weights.push_back(rotate.rope.frequencies); },
          [&](const op::Linear& linear) {
            add_projections(linear.projections);
            add_norm(linear.norm);
          },
          [&](const op::Attention& attention) {
            if (attention.sinks) weights.push_back(*attention.sinks);
            for (const HeadTransform& head : {attention.query_transform, attention.key_transform}) {
              add_norm(head.norm);
              if (head.rope) weights.push_back(head.rope->frequencies);
            }
          },
          [&](const op::Experts& experts) {
            add_projections({experts.gate, experts.up, experts.down});
            add_norm(experts.norm);
            if (experts.scales) weights.push_back(*experts.scales);
          },
          [](const auto&) {},
      },
      op);
  return weights;
}

}  // namespace quern
