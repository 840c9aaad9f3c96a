#include "graph/cost.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quern {
namespace {

double rows_of(const Graph& graph, ValueId value, const Batch& batch) {
  return batch.rows(graph.values[value].rows);
}

double flops_for_one_row(const Weight& weight) {
  return 2 * static_cast<double>(weight.rows * weight.columns);
}

Cost linear_cost(const Graph& graph, const op::Linear& linear, const Batch& batch) {
  const double rows = rows_of(graph, linear.input, batch);
  Cost cost;
  if (rows == 0) return cost;
  for (const Projection& projection : linear.projections) {
    const Weight& weight = graph.weights[projection.weight];
    cost = cost + Cost{static_cast<double>(weight.bytes()), rows * flops_for_one_row(weight)};
  }
  return cost;
}

Cost attention_cost(const Graph& graph, const op::Attention& attention, const Batch& batch) {
  const Window& window = attention.window;
  const Rows kind = graph.values[attention.query].rows;
  int64_t keys = 0;
  int64_t scores = 0;
  for (int row = 0, counted_span = -1, counted_end = 0; row < batch.rows(kind); ++row) {
    const int token = batch.token_of(kind, row);
    const int index = batch.span_of(token);
    const Span& span = batch.spans[index];
    const int first = std::max(span.position + token - span.first_row - window.behind, 0);
    const int end = batch.last_key(window, token) + 1;
    scores += end - first;
    keys += end - (index == counted_span ? std::max(first, counted_end) : first);
    counted_span = index;
    counted_end = end;
  }
  const Cache& cache = graph.caches[attention.cache];
  return {4 * static_cast<double>(keys * cache.kv_heads * cache.head_size),
          4 * static_cast<double>(scores * graph.values[attention.query].width)};
}

Cost part_cost(const Graph& graph, const op::Experts& experts, const Projection& projection,
               const Batch& batch) {
  const Weight& weight = graph.weights[projection.weight];
  const double rows = rows_of(graph, experts.input, batch);
  const double unused = std::pow(1 - experts.active / static_cast<double>(weight.matrices), rows);
  return {(1 - unused) * static_cast<double>(weight.bytes()),
          rows * experts.active * flops_for_one_row(weight)};
}

}  // namespace

Cost cost_of(const Graph& graph, const Op& op, const Batch& batch) {
  return std::visit(
      Overloaded{
          [&](const op::Linear& linear) { return linear_cost(graph, linear, batch); },
          [&](const op::Attention& attention) { return attention_cost(graph, attention, batch); },
          [&](const op::Filter& filter) {
            const Weight& weight = graph.weights[filter.projection.weight];
            const int64_t pixels = filter.raster.pixels() / filter.stride / filter.stride;
            return Cost{static_cast<double>(weight.bytes()),
                        static_cast<double>(pixels) * flops_for_one_row(weight)};
          },
          [&](const op::Experts& experts) {
            return part_cost(graph, experts, experts.gate, batch) +
                   part_cost(graph, experts, experts.up, batch) +
                   part_cost(graph, experts, experts.down, batch);
          },
          [](const auto&) { return Cost{}; },
      },
      op);
}

CostOf cost_of_parts(const Graph& graph, const op::Experts& experts,
                     std::vector<Projection> parts) {
  return [&graph, &experts, parts = std::move(parts)](const Batch& batch) {
    Cost cost;
    for (const Projection& part : parts) cost = cost + part_cost(graph, experts, part, batch);
    return cost;
  };
}

}  // namespace quern
