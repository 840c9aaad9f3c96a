// A few rows find their experts inside two matvecs. More are sorted by expert, for two GEMMs.
#include <algorithm>

#include "backends/vulkan/product.h"
#include "backends/vulkan/products.h"
#include "backends/vulkan/workspace.h"

namespace quern::vulkan {
namespace {

Product product_of(Scheduler& scheduler, const op::Experts& op, const Stack& stack, Operand source,
                   RowCount rows, Operand result, std::string part) {
  const Graph& graph = scheduler.graph();
  Product product(scheduler, stack, source, rows, result,
                  static_cast<int>(graph.weights[stack.parts[0].weight].rows));
  product.part = std::move(part);
  product.cost = cost_of_parts(graph, op, stack.parts);
  return product;
}

// What makes the hidden rows: one product, or two if gate and up cannot share a matrix.
std::vector<Product> hidden_products(Scheduler& scheduler, const op::Experts& op, Operand source,
                                     RowCount rows) {
  const Weight& gate = scheduler.graph().weights[op.gate.weight];
  const auto width = static_cast<int>(gate.rows);
  const auto into_scratch = [&](const Stack& stack, const char* part) {
    const int64_t choices = int64_t{scheduler.rows(op.input).capacity} * op.active;
    return product_of(scheduler, op, stack, source, rows, scheduler.scratch_rows(choices, width),
                      part);
  };
  if (gate.encoding == scheduler.graph().weights[op.up.weight].encoding) {
    Product both = into_scratch({{op.gate, op.up}, true}, "up");
    both.gate_pairs(op.activation);
    return {both};
  }
  const Product up = into_scratch({{op.up}}, "up");
  Product gates = into_scratch({{op.gate}}, "gate");
  gates.gate_other(op.activation, up.result(), width, 0);
  return {up, gates};
}

void add_matvecs(Scheduler& scheduler, const op::Experts& op, const Router& router) {
  const RowCount rows = scheduler.rows(op.input);
  const std::vector hidden = hidden_products(scheduler, op, scheduler.operand(op.input), rows);
  for (const Product& product : hidden)
    add_matvec(scheduler, product, {.mode = kSpread, .norm = op.norm, .router = router});
  Product down = product_of(scheduler, op, {{op.down}}, hidden.back().result(), rows,
                            scheduler.operand(op.output), "down");
  down.add_residual(scheduler.operand(op.residual));
  add_matvec(scheduler, down, {.mode = kCombine, .router = router});
}

void add_sorted_rows(Scheduler& scheduler, const SortedParams& params, bool sums) {
  constexpr int kThreads = 128;
  scheduler.add({"sorted_rows", kThreads,
                 constants(sums, params.width % 4 != 0, params.router.active_experts)},
                {ceil_div(params.width, 4 * kThreads), params.rows.capacity}, params,
                sums ? "combine" : "gather");
}

void add_gemms(Scheduler& scheduler, const op::Experts& op, const Router& router) {
  const RowCount rows = scheduler.rows(op.input);
  const int choices = rows.capacity * op.active;
  // Twice the mean, since a second block for an expert reads its weights again.
  const int block_rows = block_rows_for(2 * choices / router.experts);
  // Each expert may end in a partial block.
  const int block_count =
      std::min(choices, (choices + router.experts * (block_rows - 1)) / block_rows);
  const GemmRows blocks{{}, scheduler.scratch<RowBlock>(block_count), block_count, block_rows};
  const int* firsts = scheduler.scratch<int>(router.experts);
  const RoutingParams routing{
      router, rows, scheduler.workspace().counters, firsts, blocks.blocks, block_count, block_rows};
  scheduler.add({"route", 64}, {rows.capacity}, routing, "route");
  scheduler.add({"list_blocks", kMostExperts}, {}, routing, "list");

  // The copies are no longer needed by the time that the results take their place.
  const int input_width = scheduler.width(op.input);
  const int output_width = scheduler.width(op.output);
  const Operand sorted = scheduler.scratch_rows(choices, std::max(input_width, output_width));
  add_sorted_rows(scheduler,
                  {router, rows, firsts, scheduler.operand(op.input), sorted, {}, input_width},
                  false);
  const RowCount all{.capacity = choices};
  std::vector products = hidden_products(scheduler, op, sorted, all);
  products.push_back(
      product_of(scheduler, op, {{op.down}}, products.back().result(), all, sorted, "down"));
  for (const Product& product : products) add_gemm(scheduler, product, blocks);
  add_sorted_rows(scheduler,
                  {router, rows, firsts, scheduler.operand(op.output), sorted,
                   scheduler.operand(op.residual), output_width},
                  true);
}

}  // namespace

void add_op(Scheduler& scheduler, const op::Experts& op) {
  const int rows = scheduler.rows(op.input).capacity;
  const Router router{scheduler.operand(op.scores).data, scheduler.vector(op.scales),
                      scheduler.scratch<Choice>(int64_t{rows} * op.active),
                      scheduler.width(op.scores), op.active};
  (runs_as_matvec(scheduler.device(), rows) ? add_matvecs : add_gemms)(scheduler, op, router);
}

}  // namespace quern::vulkan
