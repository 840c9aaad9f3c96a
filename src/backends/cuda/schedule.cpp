#include "backends/cuda/schedule.h"

#include <algorithm>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/matmul.h"

#include "backends/cuda/step_input.h"

namespace quern::cuda {
namespace {

using CostOf = std::function<Cost(const Batch&)>;

Stack stack_of(const op::Linear& linear) {
  return {linear.projections, linear.activation.has_value()};
}

// The parts of a matvec's parameters that decide whether it fits.
MatvecParams matvec_shape(WeightStore& weights, const Stack& stack, int rows) {
  return {.matrix = weights.matrix(stack),
          .rows = {.capacity = rows},
          .epilogue = {.bias = weights.bias(stack)}};
}

MatvecParams matvec_shape(WeightStore& weights, const op::Linear& linear, int rows) {
  return matvec_shape(weights, stack_of(linear), rows);
}

MatvecParams matvec_shape(WeightStore& weights, const op::Experts& experts, MatvecParams::Mode mode,
                          int rows) {
  const bool first = mode == MatvecParams::Mode::spread;
  MatvecParams params = matvec_shape(
      weights, first ? Stack{{experts.gate, experts.up}, true} : Stack{{experts.down}}, rows);
  params.mode = mode;
  params.router = {.experts = params.matrix.experts, .active = experts.active};
  return params;
}

bool fits_matvec(const Device& device, WeightStore& weights, const op::Linear& linear, int rows) {
  return matvec_fits(device, matvec_shape(weights, linear, rows));
}

bool fits_matvec(const Device& device, WeightStore& weights, const op::Experts& experts, int rows) {
  return matvec_fits(device, matvec_shape(weights, experts, MatvecParams::Mode::spread, rows)) &&
         matvec_fits(device, matvec_shape(weights, experts, MatvecParams::Mode::combine, rows));
}

class Scheduler {
 public:
  Scheduler(const Program& program, const Plan& plan, const Device& device,
            const Workspace& workspace, WeightStore& weights)
      : program_(program),
        graph_(program.graph),
        plan_(plan),
        device_(device),
        workspace_(workspace),
        weights_(weights),
        step_(step_at(workspace.step, program, plan.bucket)) {}

  Schedule run() {
    for (op_ = 0; op_ < std::ssize(plan_.ops); ++op_) {
      scratch_ = Carver(workspace_.scratch);
      std::visit([this](const auto& op) { add_op(op); }, plan_.ops[op_]);
      schedule_.scratch_bytes = std::max(schedule_.scratch_bytes, scratch_.used());
    }
    return std::move(schedule_);
  }

 private:
  void add_op(const op::Embed& op) {
    add(embed, EmbedParams{step_, rows(op.output).capacity, workspace_.drawn_tokens,
                           weights_.matrix({{{op.table}}}), operand(op.output)});
  }

  void add_op(const op::Norm& op) {
    RowParams params = row_params(op.input, op.output);
    params.head_size = static_cast<int>(graph_.weights[op.norm.gain].columns);
    params.norm = norm_params(op.norm);
    add(normalize, params);
  }

  void add_op(const op::Rotate& op) {
    RowParams params = row_params(op.input, op.output);
    params.head_size = static_cast<int>(2 * graph_.weights[op.rope.frequencies].columns);
    params.rope = rope_params(op.rope);
    add(rotate, params);
  }

  void add_op(const op::Activate& op) {
    RowParams params = row_params(op.gate, op.output);
    params.second = operand(op.up);
    params.activation = op.activation;
    add(activate, params);
  }

  void add_op(const op::Scale& op) {
    RowParams params = row_params(op.input, op.output);
    params.factor = op.factor;
    params.cap = op.cap.value_or(0);
    add(scale, params);
  }

  void add_op(const op::Add& op) {
    RowParams params = row_params(op.left, op.output);
    params.second = operand(op.right);
    add(cuda::add, params);
  }

  void add_op(const op::Narrow& op) { add(narrow, row_params(op.input, op.output)); }

  void add_op(const op::Linear& op) {
    Epilogue epilogue = epilogue_of(stack_of(op), op.activation);
    epilogue.residual = operand(op.residual);
    epilogue.destination_count = static_cast<int>(op.outputs.size());
    for (int i = 0, tile = 0; i < epilogue.destination_count;
         tile += tiles_for(width(op.outputs[i++]))) {
      epilogue.destinations[i] = {operand(op.outputs[i]), width(op.outputs[i]), tile};
    }
    const RowCount count = rows(op.input);
    if (fits_matvec(device_, weights_, op, count.capacity)) {
      return add_matvec(matvec_shape(weights_, op, count.capacity), operand(op.input), op.norm,
                        count, epilogue, "", op_cost());
    }
    GemmParams params{.matrix = weights_.matrix(stack_of(op)),
                      .input = as_bf16(op.input),
                      .rows = count,
                      .epilogue = epilogue};
    params.block_rows = gemm_block_rows(params.matrix, count.capacity);
    params.block_capacity = ceil_div(count.capacity, params.block_rows);
    add_gemm(params, "", op_cost());
  }

  void add_op(const op::Experts& op) {
    const RowCount count = rows(op.input);
    const int routed_rows = count.capacity * op.active;
    const int hidden_width = static_cast<int>(graph_.weights[op.gate.weight].rows);
    const Operand hidden = scratch_rows(routed_rows, hidden_width);
    Epilogue up = epilogue_of({{op.gate, op.up}, true}, op.activation);
    up.destinations[0] = {hidden, hidden_width};
    Epilogue down = epilogue_of({{op.down}}, {});
    const CostOf up_cost = [&graph = graph_, &op](const Batch& batch) {
      return cost_of(graph, op, op.gate, batch) + cost_of(graph, op, op.up, batch);
    };
    const CostOf down_cost = [&graph = graph_, &op](const Batch& batch) {
      return cost_of(graph, op, op.down, batch);
    };
    const Router router{static_cast<const float*>(operand(op.scores).data), width(op.scores),
                        op.active, op.scales ? weights_.vector(*op.scales) : nullptr};

    if (fits_matvec(device_, weights_, op, count.capacity)) {
      down.destinations[0] = {operand(op.output), width(op.output)};
      down.residual = operand(op.residual);
      MatvecParams first = matvec_shape(weights_, op, MatvecParams::Mode::spread, count.capacity);
      MatvecParams second = matvec_shape(weights_, op, MatvecParams::Mode::combine, count.capacity);
      first.router = second.router = router;
      add_matvec(first, operand(op.input), op.norm, count, up, "up", up_cost);
      add_matvec(second, hidden, {}, count, down, "down", down_cost);
      return;
    }

    const Matrix up_matrix = weights_.matrix({{op.gate, op.up}, true});
    const Matrix down_matrix = weights_.matrix({{op.down}});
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
    down.destinations[0] = {routing.results, routing.output_width};
    const RowCount sorted{.capacity = routed_rows};
    add(route, routing, "route");
    add(gather, routing, "gather");
    add_gemm({up_matrix, routing.sorted.data, sorted, routing.blocks, blocks, block_rows, up}, "up",
             up_cost);
    add_gemm({down_matrix, hidden.data, sorted, routing.blocks, blocks, block_rows, down}, "down",
             down_cost);
    add(combine, routing, "combine");
  }

  void add_op(const op::Attention& op) {
    const Cache& cache = graph_.caches[op.cache];
    AttentionParams params{.step = step_,
                           .row_capacity = plan_.bucket.tokens,
                           .query = head_input(op.query, op.query_transform),
                           .key = head_input(op.key, op.key_transform),
                           .value = head_input(op.value, {}),
                           .output = operand(op.output),
                           .heads = width(op.query) / cache.head_size,
                           .kv_heads = cache.kv_heads,
                           .head_size = cache.head_size,
                           .scale = op.scale,
                           .window = op.window,
                           .sinks = op.sinks ? weights_.vector(*op.sinks) : nullptr,
                           .key_cache = workspace_.caches[op.cache].first,
                           .value_cache = workspace_.caches[op.cache].second,
                           .cache_pages = program_.capacity.pages[cache.group],
                           .cache_group = cache.group,
                           .arrivals = workspace_.arrivals};
    if (plan_.bucket.decode && cache.head_size <= kLargestDecodeHead) {
      params.partials = scratch_.take(plan_decode_splits(device_, params));
      return add(decode_attention, params, "", op_cost());
    }
    params.queries =
        scratch_rows(params.row_capacity, params.heads * padded_head_size(cache.head_size)).data;
    add(append, params, "append");
    if constexpr (kHopperKernels) {
      if (device_.hopper && cache.head_size <= kLargestHopperHead)
        return add(hopper_attention, params, "", op_cost());
    }
    add(prompt_attention, params, "", op_cost());
  }

  void add_matvec(MatvecParams params, Operand input, const std::optional<RmsNorm>& norm,
                  RowCount count, const Epilogue& epilogue, const char* part, CostOf cost) {
    params.input = input;
    params.norm = norm_params(norm);
    params.rows = count;

    params.epilogue = epilogue;

    params.one_per_multiprocessor = device_.overlap && !after_even_spread_;
    add(matvec, params, part, std::move(cost));
    after_even_spread_ = params.one_per_multiprocessor;
  }

  bool on_hopper(const Matrix& matrix) const {
    return device_.hopper && term_count(matrix.format.codes) == 1;
  }

  int gemm_block_rows(const Matrix& matrix, int rows) const {
    if (!on_hopper(matrix)) return kGemmRows;
    if (rows <= kNarrowGemmRows) return kNarrowGemmRows;
    return rows <= kGemmRows ? kGemmRows : kWideGemmRows;
  }

  void add_gemm(GemmParams params, const std::string& part, CostOf cost) {
    const Matrix& matrix = params.matrix;
    auto kernel = gemm;
    int blocks = ceil_div(matrix.tiles, kGemmTiles) * params.block_capacity;
    int room = 2 * device_.multiprocessors;
    if constexpr (kHopperKernels) {
      if (on_hopper(matrix)) {
        kernel = hopper_gemm;
        blocks = ceil_div(matrix.tiles, kHopperGemmTiles) * params.block_capacity;
        room = device_.multiprocessors;
      }
    }
    // When there are too few blocks to fill the GPU, several share each sum.
    constexpr int kFewestSlabs = 4;
    params.splits = std::clamp(std::min(room / blocks, matrix.slabs / kFewestSlabs), 1,
                               GemmParams::kMostSplits);
    if (params.splits == 1) return add(kernel, params, part, std::move(cost));
    const int64_t rows = int64_t{params.block_capacity} * params.block_rows;
    params.partial_sums = scratch_.take<float>(rows * matrix.tiles * kTileRows * params.splits);
    add(kernel, params, part, std::move(cost));
    add(sum_splits, params, part.empty() ? "sum" : part + " sum");
  }

  template <typename Params>
  void add(void (*kernel)(const Launch&, const Params&), const Params& params,
           const std::string& part = "", CostOf cost = {}) {
    after_even_spread_ = false;
    schedule_.kernels.push_back(
        {op_, describe(graph_, plan_.ops[op_]) + (part.empty() ? "" : ": " + part),
         [kernel, params](const Launch& launch) { kernel(launch, params); }, std::move(cost)});
  }

  CostOf op_cost() const {
    return [&graph = graph_, &op = plan_.ops[op_]](const Batch& batch) {
      return cost_of(graph, op, batch);
    };
  }

  // The GEMMs copy their input to shared memory as it is.
  const void* as_bf16(ValueId value) {
    RowParams params = row_params(value, value);
    if (params.input.f32) {
      params.output = scratch_rows(params.rows.capacity, params.width);
      add(scale, params, "convert");
    }
    return params.output.data;
  }

  Epilogue epilogue_of(const Stack& stack, const std::optional<Glu>& activation) {
    return {.bias = weights_.bias(stack),
            .gated = activation.has_value(),
            .activation = activation.value_or(Glu{})};
  }

  RowParams row_params(ValueId input, ValueId output) const {
    return {.step = step_,
            .rows = rows(output),
            .width = width(output),
            .input = operand(input),
            .output = operand(output)};
  }

  HeadInput head_input(ValueId value, const HeadTransform& transform) {
    return {operand(value), norm_params(transform.norm), rope_params(transform.rope)};
  }
  NormParams norm_params(const std::optional<RmsNorm>& norm) {
    return norm ? NormParams{weights_.vector(norm->gain), norm->epsilon} : NormParams{};
  }
  RopeParams rope_params(const std::optional<Rope>& rope) {
    return rope ? RopeParams{weights_.vector(rope->frequencies), rope->magnitude} : RopeParams{};
  }

  Operand operand(std::optional<ValueId> value) const {
    if (!value) return {};
    const Slot& slot = plan_.slots[*value];
    return {Carver(workspace_.arena).at(slot.offset), slot.precision == Precision::f32};
  }
  Operand scratch_rows(int64_t count, int columns) {
    return {scratch_.take<uint16_t>(count * columns), false};
  }

  RowCount rows(ValueId value) const {
    const Rows kind = graph_.values[value].rows;
    return {kind == Rows::tokens ? &step_.counts->tokens : &step_.counts->wanted,
            std::max(plan_.bucket.rows(kind), 1)};
  }
  int width(ValueId value) const { return graph_.values[value].width; }

  const Program& program_;
  const Graph& graph_;
  const Plan& plan_;
  const Device& device_;
  const Workspace& workspace_;
  WeightStore& weights_;
  Step step_;
  Schedule schedule_;
  int op_ = 0;
  bool after_even_spread_ = false;

  Carver scratch_;
};

}  // namespace

Schedule schedule(const Program& program, const Plan& plan, const Device& device,
                  const Workspace& workspace, WeightStore& weights) {
  return Scheduler(program, plan, device, workspace, weights).run();
}

bool runs_as_matvec(const Device& device, bool keep_f32, const Graph& graph, const Op& op,
                    const Bucket& bucket) {
  WeightStore shapes(graph, keep_f32, nullptr);
  const int rows = std::max(bucket.rows(graph.values[inputs_of(op)[0]].rows), 1);
  if (const auto* linear = std::get_if<op::Linear>(&op))
    return fits_matvec(device, shapes, *linear, rows);
  return fits_matvec(device, shapes, std::get<op::Experts>(op), rows);
}

}  // namespace quern::cuda
