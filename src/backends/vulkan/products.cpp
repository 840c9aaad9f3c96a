#include "backends/vulkan/products.h"

#include <fmt/format.h>

#include "backends/vulkan/product.h"
#include "backends/vulkan/workspace.h"

namespace quern::vulkan {

std::optional<std::string> refuses_experts(const Graph& graph, const op::Experts& experts) {
  const int count = graph.values[experts.scores].width;
  if (count <= kMostExperts && experts.active <= kMostActive) return {};
  return fmt::format("it chooses {} of {} experts, and the limit is {} of {}", experts.active,
                     count, kMostActive, kMostExperts);
}

bool accepts_product(const Device& device, Fusion fusion, const Graph& graph, const Op& fused,
                     const Bucket& bucket) {
  const auto* linear = std::get_if<op::Linear>(&fused);
  const Value& output = graph.values[outputs_of(fused)[0]];
  const int rows = bucket.rows(output.rows);
  switch (fusion) {
    case Fusion::joined_linear: return linear->projections.size() <= kMostDestinations;
    case Fusion::input_norm: return runs_as_matvec(device, rows);
    case Fusion::input_sum:
      return rows == 1 && runs_as_matvec(device, rows) && linear->sum &&
             (!linear->sum->right_norm || graph.weights[linear->sum->right_norm->gain].columns ==
                                              graph.values[linear->input].width);
    default: return true;
  }
}

void add_op(Scheduler& scheduler, const op::Embed& op) {
  constexpr int kThreads = 64;
  const RowCount rows = scheduler.rows(op.output);
  const Step& step = scheduler.step();
  EmbedParams params{.rows = rows, .result = scheduler.operand(op.output)};
  const MatrixLayout layout(scheduler.graph().weights[op.table],
                            op.mapped || scheduler.device().keep_f32);
  if (op.mapped) {
    params.table = layout.matrix_at(scheduler.mapped_rows(op.output), tiles_for(rows.capacity));
  } else {
    params.table = scheduler.weights().matrix({{{op.table}}});
    params.ids = op.axis ? step.coordinates + *op.axis : step.tokens;
    params.id_stride = op.axis ? kAxes : 1;
    params.previous_draws = scheduler.workspace().drawn_tokens;
  }
  scheduler.add({"embed", kThreads, layout.constants()},
                {rows.capacity, ceil_div(layout.pieces(), kThreads)}, params);
}

void add_op(Scheduler& scheduler, const op::Linear& op) {
  const RowCount rows = scheduler.rows(op.input);
  Product product(scheduler, {op.projections, op.activation.has_value()},
                  scheduler.operand(op.input), rows, scheduler.operand(op.outputs[0]),
                  scheduler.width(op.outputs[0]));
  for (size_t i = 1; i < op.outputs.size(); ++i) {
    const Destination& last = product.epilogue.destinations[i - 1];
    product.epilogue.destinations[i] = {
        scheduler.operand(op.outputs[i]), scheduler.width(op.outputs[i]),
        last.first + round_up(last.width, kTileRows), op.projections[i].bounds};
  }
  if (op.activation) product.gate_pairs(*op.activation, op.bounds);
  if (op.gating) {
    product.gate_other(op.gating->activation, scheduler.operand(op.gating->up),
                       scheduler.width(op.gating->up), op.gating->up_column);
  }
  if (op.residual) product.add_residual(scheduler.operand(op.residual));
  if (!runs_as_matvec(scheduler.device(), rows.capacity)) return add_gemm(scheduler, product);
  add_matvec(scheduler, product, {.norm = op.norm, .sum = op.sum});
}

void add_op(Scheduler& scheduler, const op::Filter& op) {
  const Weight& weight = scheduler.graph().weights[op.projection.weight];
  const RowCount pixels{.capacity = static_cast<int>(op.raster.pixels() / op.stride / op.stride)};
  Product product(scheduler, {{op.projection}}, scheduler.operand(op.input), pixels,
                  scheduler.operand(op.output), static_cast<int>(weight.rows));
  product.add_residual(scheduler.operand(op.residual));
  const int channels = product.matrix.columns / (op.taps * op.taps);
  add_gemm(scheduler, product,
           {.windows = Windows{op.raster.height, op.raster.width, channels, op.taps, op.stride}});
}

}  // namespace quern::vulkan
