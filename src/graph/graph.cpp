#include "graph/graph.h"

#include <fmt/format.h>

namespace quern {
namespace {

const char* when(bool condition, const char* text) {
  return condition ? text : "";
}

const char* clamped(const auto& op) {
  return when(op.bounds != Bounds{}, "+clamp");
}

std::string describe_norm(const op::Norm& norm) {
  return fmt::format("norm{}{}", when(norm.modulation.has_value(), "+modulate"), clamped(norm));
}

std::string describe_sum(const op::Add& add) {
  return fmt::format("{}{}add{}{}", when(add.right_norm.has_value(), "norm+"),
                     when(add.right_modulation.has_value(), "modulate+"),
                     when(add.factor != 1, "+scale"),
                     add.next ? "+" + describe_norm(*add.next) : "");
}

std::string describe_raster(const Raster& raster) {
  return fmt::format("{}x{}", raster.width, raster.height);
}

std::string describe_filter(const Graph& graph, const op::Filter& filter) {
  const Weight& weight = graph.weights[filter.projection.weight];
  return fmt::format("filter[{}x{} at {}]{}", weight.rows, weight.columns,
                     describe_raster(filter.raster), when(filter.residual.has_value(), "+add"));
}

std::string with_fusions(const auto& fused, const std::string& name) {
  return when(fused.norm.has_value(), "norm+") + name + when(fused.residual.has_value(), "+add");
}

std::string describe_linear(const Graph& graph, const op::Linear& linear) {
  int64_t rows = 0;
  for (const Projection& part : linear.projections) rows += graph.weights[part.weight].rows;
  const std::string product = fmt::format("linear[{}x{}]{}", rows, graph.values[linear.input].width,
                                          when(linear.activation || linear.gating, "+glu"));
  return (linear.sum ? describe_sum(*linear.sum) + "+" : "") + with_fusions(linear, product) +
         clamped(linear);
}

std::string describe_attention(const op::Attention& attention) {
  const HeadTransform& head = attention.query_transform;
  const Window& window = attention.window;
  return fmt::format("{}{}{}attention{}", when(head.norm.has_value(), "norm+"),
                     when(head.rope.has_value(), "rope+"), when(!attention.key, "shared "),
                     window.behind == Window::kUnbounded
                         ? ""
                         : fmt::format("[{}]", window.behind + 1 + window.ahead));
}

}  // namespace

std::string describe(const Graph& graph, const Op& op) {
  using Name = std::string;
  return std::visit(
      Overloaded{
          [](const op::Embed&) -> Name { return "embed"; },
          [](const op::Supply&) -> Name { return "input"; },
          [](const op::Norm& norm) { return describe_norm(norm); },
          [](const op::Affine& affine) -> Name { return affine.epsilon ? "layer norm" : "affine"; },
          [](const op::Rotate&) -> Name { return "rope"; },
          [](const op::Activate&) -> Name { return "glu"; },
          [](const op::Apply&) -> Name { return "activation"; },
          [](const op::Clamp&) -> Name { return "clamp"; },
          [](const op::Scale& scale) -> Name { return scale.cap ? "cap" : "scale"; },
          [](const op::Multiply&) -> Name { return "multiply"; },
          [](const op::Modulate&) -> Name { return "modulate"; },
          [](const op::Add& add) { return describe_sum(add); },
          [&](const op::Linear& linear) { return describe_linear(graph, linear); },
          [](const op::Convolve&) -> Name { return "convolution"; },
          [&](const op::Filter& filter) { return describe_filter(graph, filter); },
          [](const op::Enlarge& it) { return "enlarge[" + describe_raster(it.raster) + "]"; },
          [](const op::GroupNorm& norm) {
            return "group norm[" + describe_raster(norm.raster) + "]" + when(norm.silu, "+silu");
          },
          [](const op::Attention& attention) {
            return describe_attention(attention) + clamped(attention);
          },
          [](const op::Experts& experts) { return with_fusions(experts, "experts"); },
          [](const op::Narrow&) -> Name { return "narrow"; },
          [](const op::Pool&) -> Name { return "pool"; },
          [](const op::Handoff&) -> Name { return "handoff"; },
      },
      op);
}

}  // namespace quern
