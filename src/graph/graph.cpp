#include "graph/graph.h"

#include <fmt/format.h>

namespace quern {

std::string describe(const Graph& graph, const Op& op) {
  const auto with_fusions = [](const auto& fused, const std::string& name) {
    return (fused.norm ? "norm+" : "") + name + (fused.residual ? "+add" : "");
  };
  return std::visit(
      Overloaded{
          [](const op::Embed&) -> std::string { return "embed"; },
          [](const op::Norm&) -> std::string { return "norm"; },
          [](const op::Rotate&) -> std::string { return "rope"; },
          [](const op::Activate&) -> std::string { return "glu"; },
          [](const op::Scale& scale) -> std::string { return scale.cap ? "cap" : "scale"; },
          [](const op::Add&) -> std::string { return "add"; },
          [](const op::Narrow&) -> std::string { return "narrow"; },
          [&](const op::Experts& experts) { return with_fusions(experts, "experts"); },
          [&](const op::Linear& linear) {
            int64_t rows = 0;
            for (const Projection& part : linear.projections)
              rows += graph.weights[part.weight].rows;
            return with_fusions(
                linear, fmt::format("linear[{}x{}]{}", rows, graph.values[linear.input].width,
                                    linear.activation ? "+glu" : ""));
          },
          [](const op::Attention& attention) {
            const HeadTransform& head = attention.query_transform;
            const int behind = attention.window.behind;
            return fmt::format("{}{}attention{}", head.norm ? "norm+" : "",
                               head.rope ? "rope+" : "",
                               behind == Window::kUnbounded ? "" : fmt::format("[{}]", behind + 1));
          },
      },
      op);
}

}  // namespace quern
