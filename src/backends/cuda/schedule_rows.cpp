// The ops that take no product with a matrix or a cache.
#include <algorithm>

#include "backends/cuda/kernels/embed.h"
#include "backends/cuda/kernels/pictures.h"
#include "backends/cuda/scheduler.h"

namespace quern::cuda {

void Scheduler::add_op(const op::Embed& op) {
  if (!op.mapped) {
    return add(embed,
               EmbedParams{step_, rows(op.output), op.axis.value_or(-1), workspace_.drawn_tokens,
                           weights_.matrix({{{op.table}}}), operand(op.output)});
  }
  if (std::ranges::count(schedule_.cuts, Cut::mapped_rows, &Cut::reason) == 0)
    cut(Cut::mapped_rows);
  const Encoding& encoding = graph_.weights[op.table].encoding;
  add(unpack_rows, UnpackParams{rows(op.output), width(op.output), input_.mapped_rows(op.output),
                                encoding, is_float(encoding.type) ? Scheme{} : scheme_of(encoding),
                                row_size(encoding, width(op.output)), operand(op.output)});
}

void Scheduler::add_op(const op::Supply& op) {
  add(supply, MapParams{.step = step_,
                        .rows = rows(op.output),
                        .width = width(op.output),
                        .input = operand(op.rest),
                        .second = {workspace_.ports[op.port].rows, op.element == Element::f32},
                        .output = operand(op.output),
                        .port = op.port});
}

void Scheduler::add_op(const op::Norm& op) {
  const Sum sum{.right = operand(op.input),
                .norm = norm_params(op.norm, op.modulation),
                .output = operand(op.output)};
  NormalizeParams params{rows(op.output), width(op.output), columns(op.norm.gain), sum};
  params.bounds = op.bounds;
  add(normalize, params);
}

void Scheduler::add_op(const op::Affine& op) {
  if (op.epsilon) {
    const Sum sum{.right = operand(op.input),
                  .norm = {vector(op.gain), *op.epsilon},
                  .output = operand(op.output)};
    return add(normalize, NormalizeParams{rows(op.output), width(op.output), columns(op.gain), sum,
                                          true, vector(op.bias)});
  }
  MapParams params = map_params(op.input, op.output);
  params.run = columns(op.gain);
  params.gain = vector(op.gain);
  params.bias = vector(op.bias);
  add(affine, params);
}

void Scheduler::add_op(const op::Rotate& op) {
  MapParams params = map_params(op.input, op.output);
  params.run = 2 * columns(op.rope.frequencies);
  params.rope = rope_params(op.rope);
  add(rotate, params);
}

void Scheduler::add_op(const op::Activate& op) {
  MapParams params = map_params(op.gate, op.output, op.up);
  params.second_column = op.up_column;
  params.activation = op.activation;
  add(activate, params);
}

void Scheduler::add_op(const op::Apply& op) {
  MapParams params = map_params(op.input, op.output);
  params.function = op.function;
  add(apply, params);
}

void Scheduler::add_op(const op::Clamp& op) {
  MapParams params = map_params(op.input, op.output);
  params.bounds = op.bounds;
  add(scale, params);
}

void Scheduler::add_op(const op::Scale& op) {
  MapParams params = map_params(op.input, op.output);
  params.factor = op.factor;
  params.cap = op.cap.value_or(0);
  add(op.cap ? soft_cap : scale, params);
}

void Scheduler::add_op(const op::Multiply& op) {
  add(multiply, map_params(op.left, op.output, op.right));
}

void Scheduler::add_op(const op::Modulate& op) {
  add_modulation(map_params(op.input, op.output), op.modulation, "");
}

void Scheduler::add_modulation(MapParams params, const Modulation& modulation,
                               const std::string& part) {
  params.second = operand(modulation.source);
  params.second_column = modulation.column;
  params.form = modulation.form;
  add(modulate, params, part);
}

// The factors are the same for every row, so they go into a copy of the gain.
NormParams Scheduler::norm_params(const std::optional<RmsNorm>& norm,
                                  const std::optional<Modulation>& modulation) {
  if (!norm) return {};
  if (!modulation) return {vector(norm->gain), norm->epsilon};
  const int size = columns(norm->gain);
  auto* gain = scratch_.take<float>(size);
  add_modulation({.rows = rows(modulation->source),
                  .width = size,
                  .input = {const_cast<float*>(vector(norm->gain)), true},
                  .output = {gain, true}},
                 *modulation, "gain");
  return {gain, norm->epsilon};
}

void Scheduler::add_op(const op::Add& op) {
  if (!op.right_norm && !op.next) {
    MapParams params = map_params(op.left, op.output, op.right);
    params.factor = op.factor;
    return add(cuda::add, params);
  }
  NormalizeParams params{rows(op.output), width(op.output),
                         op.right_norm ? columns(op.right_norm->gain) : width(op.output),
                         sum_params(op)};
  if (op.next) {
    params.next = norm_params(op.next->norm, op.next->modulation);
    params.next_output = operand(op.next->output);
    params.bounds = op.next->bounds;
  }
  add(normalize, params);
}

void Scheduler::add_op(const op::Convolve& op) {
  add(convolve,
      ConvolveParams{step_, rows(op.output), op.kernel, operand(op.input), width(op.input),
                     vector(op.weight), operand(op.output), width(op.output)});
}

void Scheduler::add_op(const op::Enlarge& op) {
  add(enlarge, EnlargeParams{op.raster, op.channels, operand(op.input), operand(op.output)});
}

void Scheduler::add_op(const op::GroupNorm& op) {
  GroupNormParams params{.pixels = static_cast<int>(op.raster.pixels()),
                         .channels = columns(op.gain),
                         .groups = op.groups,
                         .input = operand(op.input),
                         .gain = vector(op.gain),
                         .bias = vector(op.bias),
                         .epsilon = op.epsilon,
                         .silu = op.silu,
                         .output = operand(op.output),
                         .arrivals = workspace_.arrivals};
  params.moments = scratch_.take<float>(2 * op.groups * (group_norm_blocks(device_) + 1));
  add(measure_groups, params, "measure");
  add(normalize_groups, params);
}

void Scheduler::add_op(const op::Narrow& op) {
  add(narrow, map_params(op.input, op.output));
}

void Scheduler::add_op(const op::Pool& op) {
  int column = 0;
  for (const Pooling pooling : op.poolings) {
    add(pool, PoolParams{step_, rows(op.output), width(op.input), operand(op.input), pooling,
                         operand(op.output), width(op.output), column});
    column += width(op.input);
  }
}

MapParams Scheduler::map_params(ValueId input, ValueId output,
                                std::optional<ValueId> second) const {
  return {.step = step_,
          .rows = rows(output),
          .width = width(output),
          .input = operand(input),
          .second = operand(second),
          .second_width = second ? width(*second) : 0,
          .output = operand(output)};
}

Sum Scheduler::sum_params(const op::Add& op) {
  return {operand(op.left), operand(op.right), norm_params(op.right_norm, op.right_modulation),
          op.factor, operand(op.output)};
}

// For the kernels that take their input as it is.
Operand Scheduler::as_bf16(ValueId value) {
  MapParams params = map_params(value, value);
  if (params.input.f32) {
    params.output = scratch_rows(params.rows.capacity, params.width);
    add(scale, params, "convert");
  }
  return params.output;
}

}  // namespace quern::cuda
