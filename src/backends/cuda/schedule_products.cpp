// Linear layers and experts.
#include <algorithm>

#include "backends/cuda/scheduler.h"

namespace quern::cuda {
namespace {

using Mode = MatvecParams::Mode;

Stack stack_of(const op::Linear& linear) {
  return {linear.projections, linear.activation.has_value()};
}
Stack up_stack(const op::Experts& experts) {
  return {{experts.gate, experts.up}, true};
}
Stack down_stack(const op::Experts& experts) {
  return {{experts.down}};
}

// The parts of a matvec's parameters that decide whether it fits.
MatvecParams matvec_shape(WeightStore& weights, const Stack& stack, RowCount rows,
                          Mode mode = Mode::dense, const Router& router = {}) {
  return {.matrix = weights.matrix(stack),
          .mode = mode,
          .rows = rows,
          .router = router,
          .epilogue = {.bias = weights.bias(stack)}};
}

bool fits_matvec(const Device& device, WeightStore& weights, const op::Linear& linear,
                 RowCount rows) {
  if (device.batch_invariant || rows.capacity > MatvecParams::kMostRows) return false;
  return matvec_fits(device, matvec_shape(weights, stack_of(linear), rows));
}

bool fits_matvec(const Device& device, WeightStore& weights, const op::Experts& experts,
                 RowCount rows) {
  const Router router{.active = experts.active};
  return !device.batch_invariant &&
         matvec_fits(device,
                     matvec_shape(weights, up_stack(experts), rows, Mode::spread, router)) &&
         matvec_fits(device,
                     matvec_shape(weights, down_stack(experts), rows, Mode::combine, router));
}

// Smaller products have too few jobs, or too short ones, and `hopper_gemm` is tuned for them.
bool is_large(const Matrix& matrix, int rows) {
  return rows >= 1024 && matrix.tiles >= 128 && matrix.columns >= 2048;
}

// When there are too few blocks to fill the GPU, several share each sum.
int splits_to_fill(const Matrix& matrix, int room, int blocks) {
  constexpr int kFewestSlabs = 4;
  return std::clamp(std::min(room / blocks, matrix.slabs / kFewestSlabs), 1,
                    GemmParams::kMostSplits);
}

bool takes_large_gemm(const Device& device, const LargeGemmParams& params) {
  if constexpr (kHopperKernels)
    return device.hopper && !device.batch_invariant && large_gemm_takes(device, params);
  return false;
}

}  // namespace

bool runs_as_matvec(const Device& device, bool keep_f32, const Graph& graph, const Op& op,
                    const Bucket& bucket) {
  WeightStore shapes(graph, keep_f32, nullptr);
  const RowCount rows{.capacity = std::max(bucket.rows(graph.values[inputs_of(op)[0]].rows), 1)};
  if (const auto* linear = std::get_if<op::Linear>(&op))
    return fits_matvec(device, shapes, *linear, rows);
  return fits_matvec(device, shapes, std::get<op::Experts>(op), rows);
}

void Scheduler::add_op(const op::Linear& op) {
  const RowCount count = rows(op.input);
  const Epilogue epilogue = epilogue_of(op);
  if (device_.fp8 && add_fp8_product(op, epilogue)) return;
  const Matrix matrix = weights_.matrix(stack_of(op));
  if (fits_matvec(device_, weights_, op, count)) {
    return add_matvec({.matrix = matrix,
                       .input = operand(op.input),
                       .sum = op.sum ? sum_params(*op.sum) : Sum{},
                       .norm = norm_params(op.norm),
                       .rows = count,
                       .epilogue = epilogue},
                      "", op_cost());
  }
  const void* input = as_bf16(op.input).data;
  const LargeGemmParams large{matrix, input,   nullptr, {{1, count.capacity}, matrix.columns},
                              count,  epilogue};
  if (is_large(matrix, count.capacity) && takes_large_gemm(device_, large))
    return add_large_gemm(large);
  const int block_rows = dense_block_rows(matrix, count.capacity, epilogue);
  add_gemm(
      {matrix, input, count, nullptr, ceil_div(count.capacity, block_rows), block_rows, epilogue},
      "", op_cost());
}

// Small matrices would save little, and those at a network's ends lose the most.
bool Scheduler::add_fp8_product(const op::Linear& op, const Epilogue& epilogue) {
  constexpr int kSmallestSide = 128;
  const RowCount count = rows(op.input);
  const Weight& weight = graph_.weights[op.projections[0].weight];
  const int columns = width(op.input);
  if (!is_float(weight.encoding.type) || count.capacity <= MatvecParams::kMostRows ||
      std::min<int64_t>(weight.rows, columns) < kSmallestSide || columns > Fp8Params::kWidest)
    return false;
  Stack stack = stack_of(op);
  stack.fp8 = true;
  LargeGemmParams params{.matrix = weights_.shape(stack),
                         .windows = {{1, count.capacity}, columns},
                         .rows = count,
                         .epilogue = epilogue};
  if (!takes_large_gemm(device_, params)) return false;
  const Fp8Params rounding{count, columns, as_bf16(op.input).data,
                           scratch_.take(int64_t{count.capacity} * columns),
                           scratch_.take<float>(count.capacity)};
  add(round_to_fp8, rounding, "round");
  params.matrix = weights_.matrix(stack);
  params.input = rounding.output;
  params.input_scales = rounding.scales;
  add_large_gemm(params);
  return true;
}

void Scheduler::add_op(const op::Filter& op) {
  const Stack stack{{op.projection}};
  const Matrix matrix = weights_.matrix(stack);
  const void* input = as_bf16(op.input).data;
  const Windows windows{op.raster, matrix.columns / (op.taps * op.taps), op.taps, op.stride};
  const auto outputs = static_cast<int>(graph_.weights[op.projection.weight].rows);
  const Epilogue epilogue{.destinations = {{operand(op.output), outputs}},
                          .bias = weights_.bias(stack),
                          .residual = operand(op.residual)};
  const LargeGemmParams large{matrix,  input, nullptr, windows, {.capacity = op.raster.width},
                              epilogue};
  if (takes_large_gemm(device_, large)) return add_large_gemm(large);
  const auto pixels = static_cast<int>(op.raster.pixels() / op.stride / op.stride);
  add(filter,
      GemmParams{.matrix = matrix,
                 .input = input,
                 .rows = {.capacity = pixels},
                 .block_capacity = ceil_div(pixels, kGemmRows),
                 .block_rows = kGemmRows,
                 .epilogue = epilogue,
                 .windows = windows},
      "", op_cost());
}

void Scheduler::add_large_gemm(const LargeGemmParams& params) {
  if constexpr (kHopperKernels) add(large_gemm, params, "", op_cost());
}

// For the same bits in every step, a dense sum is cut in the way that suits a step of decoding.
int Scheduler::invariant_splits(const Matrix& matrix) const {
  if (!device_.batch_invariant || !on_hopper(matrix)) return 1;
  return splits_to_fill(matrix, device_.multiprocessors,
                        ceil_div(matrix.tiles, hopper_gemm_tiles(kGemmRows)));
}

// The highest jobs that occupy most of the GPU without splitting their sums.
int Scheduler::dense_block_rows(const Matrix& matrix, int rows, const Epilogue& epilogue) const {
  if (invariant_splits(matrix) > 1) return kGemmRows;
  const auto fills = [&](int height) {
    return 2 * ceil_div(matrix.tiles, hopper_gemm_tiles(height)) * ceil_div(rows, height) >
           device_.multiprocessors;
  };
  if (on_hopper(matrix) && matrix.format.codes == Codes::bf16 && epilogue.can_be_staged(device_) &&
      rows >= 4 * kTallGemmRows && fills(kTallGemmRows))
    return kTallGemmRows;
  return gemm_block_rows(matrix, fills(kWideGemmRows) ? rows : std::min(rows, kGemmRows));
}

Epilogue Scheduler::epilogue_of(const op::Linear& op) {
  Epilogue epilogue{
      .destination_count = static_cast<int>(op.outputs.size()),
      .bias = weights_.bias(stack_of(op)),
      .gated = op.activation.has_value(),
      .activation = op.activation.value_or(Glu{}),
      .up_bounds = op.projections.back().bounds,
      .bounded = std::ranges::any_of(
          op.projections, [](const Projection& part) { return part.bounds != Bounds{}; }),
      .activated_bounds = op.bounds,
      .residual = operand(op.residual)};
  for (int i = 0, tile = 0; i < epilogue.destination_count; ++i) {
    const ValueId output = op.outputs[i];
    epilogue.destinations[i] = {operand(output), width(output), tile, op.projections[i].bounds};
    tile += tiles_for(width(output));
  }
  if (op.gating) {
    epilogue.activation = op.gating->activation;
    epilogue.up = operand(op.gating->up);
    epilogue.up_width = width(op.gating->up);
    epilogue.up_column = op.gating->up_column;
  }
  return epilogue;
}

void Scheduler::add_op(const op::Experts& op) {
  const RowCount count = rows(op.input);
  const auto hidden = static_cast<int>(graph_.weights[op.gate.weight].rows);
  const Epilogue up{
      .destinations = {{scratch_rows(int64_t{count.capacity} * op.active, hidden), hidden}},
      .bias = weights_.bias(up_stack(op)),
      .gated = true,
      .activation = op.activation};
  const Router router{static_cast<const float*>(operand(op.scores).data), width(op.scores),
                      op.active, vector(op.scales)};
  if (fits_matvec(device_, weights_, op, count)) return add_expert_matvecs(op, router, up);
  add_expert_gemms(op, router, up);
}

void Scheduler::add_expert_matvecs(const op::Experts& op, const Router& router,
                                   const Epilogue& up) {
  MatvecParams first = matvec_shape(weights_, up_stack(op), rows(op.input), Mode::spread, router);
  first.input = operand(op.input);
  first.norm = norm_params(op.norm);
  first.epilogue = up;
  add_matvec(first, "up", cost_of_parts(graph_, op, {op.gate, op.up}));

  MatvecParams second =
      matvec_shape(weights_, down_stack(op), rows(op.input), Mode::combine, router);
  second.input = up.destinations[0].output;
  second.epilogue.destinations[0] = {operand(op.output), width(op.output)};
  second.epilogue.residual = operand(op.residual);
  add_matvec(second, "down", cost_of_parts(graph_, op, {op.down}));
}

void Scheduler::add_expert_gemms(const op::Experts& op, const Router& router, const Epilogue& up) {
  const RowCount count = rows(op.input);
  const int routed_rows = count.capacity * op.active;
  const Matrix up_matrix = weights_.matrix(up_stack(op));
  const Matrix down_matrix = weights_.matrix(down_stack(op));
  const int per_expert = routed_rows / router.experts;
  // Twice the mean, since a second block for an expert reads its weights again.
  const int block_rows =
      on_hopper(up_matrix) ? gemm_block_rows(down_matrix, 2 * per_expert) : kGemmRows;
  // Each expert may end in a partial block.
  const int blocks =
      std::min(routed_rows, (routed_rows + router.experts * (block_rows - 1)) / block_rows);
  const RoutingParams routing{.router = router,
                              .rows = count,
                              .assignments = scratch_.take<Assignment>(routed_rows),
                              .counters = workspace_.expert_counters,
                              .input = operand(op.input),
                              .input_width = width(op.input),
                              .sorted = scratch_rows(routed_rows, width(op.input)),
                              .blocks = scratch_.take<RowBlock>(blocks),
                              .block_capacity = blocks,
                              .block_rows = block_rows,
                              .results = scratch_rows(routed_rows, width(op.output)),
                              .residual = operand(op.residual),
                              .output = operand(op.output),
                              .output_width = width(op.output)};
  const Epilogue down{.destinations = {{routing.results, routing.output_width}},
                      .bias = weights_.bias(down_stack(op))};
  const RowCount sorted{.capacity = routed_rows};
  add(route, routing, "route");
  add(gather, routing, "gather");
  add_gemm({up_matrix, routing.sorted.data, sorted, routing.blocks, blocks, block_rows, up}, "up",
           cost_of_parts(graph_, op, {op.gate, op.up}));
  add_gemm({down_matrix, up.destinations[0].output.data, sorted, routing.blocks, blocks, block_rows,
            down},
           "down", cost_of_parts(graph_, op, {op.down}));
  add(combine, routing, "combine");
}

void Scheduler::add_matvec(MatvecParams params, const std::string& part, CostOf cost) {
  params.one_per_multiprocessor = device_.overlap && !previous_.spread_evenly;
  params.next_may_start_early =
      params.mode == Mode::dense && (next_is_small_matvec() || next_reads_settled_keys());
  add(matvec, params, part, std::move(cost));
  previous_.spread_evenly = params.one_per_multiprocessor;
}

// A large one's first fetches would hold up the kernels that are still running.
bool Scheduler::next_is_small_matvec() {
  constexpr int64_t kSmall = 10 << 20;
  const auto* next = next_op<op::Linear>();
  if (next == nullptr || !fits_matvec(device_, weights_, *next, rows(next->input))) return false;
  const Matrix matrix = weights_.matrix(stack_of(*next));
  return matrix.tiles * matrix.tile_bytes() <= kSmall;
}

bool Scheduler::on_hopper(const Matrix& matrix) const {
  return device_.hopper && term_count(matrix.format.codes) == 1;
}

int Scheduler::gemm_block_rows(const Matrix& matrix, int rows) const {
  if (!on_hopper(matrix)) return kGemmRows;
  if (rows <= kNarrowGemmRows) return kNarrowGemmRows;
  return rows <= kGemmRows ? kGemmRows : kWideGemmRows;
}

void Scheduler::add_gemm(GemmParams params, const std::string& part, CostOf cost) {
  const Matrix& matrix = params.matrix;
  auto kernel = gemm;
  int blocks = ceil_div(matrix.tiles, kGemmTiles) * params.block_capacity;
  int room = 2 * device_.multiprocessors;
  if constexpr (kHopperKernels) {
    if (on_hopper(matrix)) {
      kernel = hopper_gemm;
      blocks = ceil_div(matrix.tiles, hopper_gemm_tiles(params.block_rows)) * params.block_capacity;
      room = device_.multiprocessors;
    }
  }
  if (!device_.batch_invariant) {
    params.splits = splits_to_fill(matrix, room, blocks);
  } else if (params.blocks == nullptr && 2 * blocks <= room) {
    params.splits = invariant_splits(matrix);
  } else if (params.blocks == nullptr) {
    params.parts = invariant_splits(matrix);
  }
  if (params.splits == 1) return add(kernel, params, part, std::move(cost));
  const int64_t rows = int64_t{params.block_capacity} * params.block_rows;
  params.partial_sums = scratch_.take<float>(rows * matrix.tiles * kTileRows * params.splits);
  add(kernel, params, part, std::move(cost));
  add(sum_splits, params, part.empty() ? "sum" : part + " sum");
}

}  // namespace quern::cuda
