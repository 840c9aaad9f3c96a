#include "backends/vulkan/rows.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "backends/vulkan/shaders/rows.h"
#include "backends/vulkan/workspace.h"

namespace quern::vulkan {
namespace {

constexpr int kThreads = Device::kLeastThreads;
constexpr int kPiece = 4;
// Of a norm's run; more only when a workgroup could not hold it.
constexpr int kThreadPieces = 4;
// Enough to keep the memory busy, and few enough that their sums are soon joined.
constexpr int kMomentThreads = 1 << 16;

// These two give the constants of pieces.glsl.
int piece_for(std::initializer_list<int> columns) {
  return std::ranges::all_of(columns, [](int each) { return each % kPiece == 0; }) ? kPiece : 1;
}

uint32_t f32_bits(std::initializer_list<Operand> operands) {
  uint32_t bits = 0;
  for (int bit = 0; const Operand& operand : operands) bits |= operand.f32 << bit++;
  return bits;
}

MapParams map_params(const Scheduler& scheduler, std::optional<ValueId> source, ValueId result,
                     std::optional<ValueId> second = {}) {
  return {.step = scheduler.step(),
          .rows = scheduler.rows(result),
          .width = scheduler.width(result),
          .source = scheduler.operand(source),
          .second = scheduler.operand(second),
          .result = scheduler.operand(result),
          .second_width = second ? scheduler.width(*second) : 0,
          .factor = 1};
}

// With a row for each pixel of the result.
MapParams picture_params(const Scheduler& scheduler, ValueId source, ValueId result, int64_t pixels,
                         int channels) {
  MapParams params = map_params(scheduler, source, result);
  params.rows = {.capacity = static_cast<int>(pixels)};
  params.width = channels;
  return params;
}

void add_map(Scheduler& scheduler, uint32_t map, const MapParams& params) {
  const int run = map == kMapRotate ? params.run / 2 : map == kMapAffine ? params.run : 0;
  const int piece = piece_for({params.width, params.second_width, params.second_column, run});
  const int64_t pieces = int64_t{params.rows.capacity} * params.width / piece;
  scheduler.add({"map", kThreads,
                 constants(piece, f32_bits({params.source, params.second, params.result}), map)},
                {ceil_div<int64_t>(pieces, int64_t{kThreads} * kMapThreadPieces)}, params);
}

NormParams norm_params(const Scheduler& scheduler, const std::optional<RmsNorm>& norm,
                       const std::optional<Modulation>& modulation) {
  if (!norm) return {};
  NormParams params{
      .gain = scheduler.vector(norm->gain), .epsilon = norm->epsilon, .form = kRmsNorm};
  if (modulation) {
    // A value for the whole step is always f32.
    params.modulation =
        static_cast<const float*>(scheduler.operand(modulation->source).data) + modulation->column;
    params.form = modulation->form == Modulation::Form::tanh ? kTanhNorm : kOnePlusNorm;
  }
  return params;
}

NormalizeParams normalize_params(const Scheduler& scheduler, ValueId source, ValueId result,
                                 int run) {
  return {.rows = scheduler.rows(result),
          .runs = scheduler.width(result) / run,
          .run = run,
          .right = scheduler.operand(source),
          .sum = scheduler.operand(result)};
}

// A team's size depends on the run alone, and so do the bits of its sums.
void add_normalize(Scheduler& scheduler, const NormalizeParams& params) {
  const auto column_of = [](const NormParams& norm) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(norm.modulation) / sizeof(float) % kPiece);
  };
  const int piece = piece_for({params.run, column_of(params.norm), column_of(params.next)});
  const int pieces = params.run / piece;
  const int team = std::min(
      static_cast<int>(std::bit_ceil<unsigned>(ceil_div(pieces, kThreadPieces))), kThreads);
  const uint32_t f32 = f32_bits({params.left, params.right, params.sum, params.next_result});
  scheduler.add({"normalize", kThreads,
                 constants(piece, f32, team, ceil_div(pieces, team), params.norm.form,
                           params.next.form, params.left.data != nullptr)},
                {ceil_div<int64_t>(int64_t{params.rows.capacity} * params.runs, kThreads / team)},
                params);
}

MomentParams add_moments(Scheduler& scheduler, const op::GroupNorm& op) {
  const int channels = scheduler.columns(op.gain);
  const int piece = piece_for({channels});
  const auto pixels = static_cast<int>(op.raster.pixels());
  const int lanes = std::min(ceil_div(kMomentThreads, channels / piece), pixels);
  const MomentParams params{.source = scheduler.operand(op.input),
                            .pixels = pixels,
                            .channels = channels,
                            .group_size = channels / op.groups,
                            .lanes = lanes,
                            .sums = scheduler.scratch<float>(int64_t{2} * lanes * channels),
                            .gain = scheduler.vector(op.gain),
                            .epsilon = op.epsilon,
                            .means = scheduler.scratch<float>(channels),
                            .scales = scheduler.scratch<float>(channels)};
  const auto stage = [&](bool joins) {
    return Kernel{"moments", kThreads, constants(piece, f32_bits({params.source}), joins)};
  };
  scheduler.add(stage(false), {ceil_div(lanes * channels / piece, kThreads)}, params, "measure");
  scheduler.add(stage(true), {op.groups}, params, "join");
  return params;
}

}  // namespace

bool accepts_row_op(Fusion fusion, const Graph& graph, const Op& fused) {
  if (fusion != Fusion::normed_sum) return true;
  const auto& add = std::get<op::Add>(fused);
  return !add.next || !add.right_norm ||
         graph.weights[add.right_norm->gain].columns == graph.values[add.output].width;
}

RopeParams rope_params(const Scheduler& scheduler, const std::optional<Rope>& rope) {
  if (!rope) return {};
  const auto [first_end, second_end] = rope->axis_ends.value_or(std::array{0, 0});
  return {scheduler.vector(rope->frequencies),
          rope->axis_ends ? scheduler.step().coordinates : nullptr, rope->magnitude, first_end,
          second_end};
}

void add_op(Scheduler& scheduler, const op::Supply& op) {
  MapParams params = map_params(scheduler, op.rest, op.output);
  params.second = {scheduler.workspace().ports[op.port].rows, op.element == Element::f32};
  params.second_width = params.width;
  params.port = op.port;
  add_map(scheduler, kMapSupply, params);
}

void add_op(Scheduler& scheduler, const op::Norm& op) {
  NormalizeParams params =
      normalize_params(scheduler, op.input, op.output, scheduler.columns(op.norm.gain));
  params.norm = norm_params(scheduler, op.norm, op.modulation);
  params.bounds = op.bounds;
  add_normalize(scheduler, params);
}

void add_op(Scheduler& scheduler, const op::Affine& op) {
  const int run = scheduler.columns(op.gain);
  const float* gain = scheduler.vector(op.gain);
  const float* bias = scheduler.vector(op.bias);
  if (op.epsilon) {
    NormalizeParams params = normalize_params(scheduler, op.input, op.output, run);
    params.norm = {.gain = gain, .bias = bias, .epsilon = *op.epsilon, .form = kLayerNorm};
    return add_normalize(scheduler, params);
  }
  MapParams params = map_params(scheduler, op.input, op.output);
  params.run = run;
  params.gain = gain;
  params.bias = bias;
  add_map(scheduler, kMapAffine, params);
}

void add_op(Scheduler& scheduler, const op::Rotate& op) {
  MapParams params = map_params(scheduler, op.input, op.output);
  params.run = 2 * scheduler.columns(op.rope.frequencies);
  params.rope = rope_params(scheduler, op.rope);
  add_map(scheduler, kMapRotate, params);
}

void add_op(Scheduler& scheduler, const op::Activate& op) {
  MapParams params = map_params(scheduler, op.gate, op.output, op.up);
  params.second_column = op.up_column;
  params.activation = op.activation;
  add_map(scheduler, kMapActivate, params);
}

void add_op(Scheduler& scheduler, const op::Apply& op) {
  static_assert(kMapGelu == static_cast<uint32_t>(Function::gelu));
  add_map(scheduler, static_cast<uint32_t>(op.function),
          map_params(scheduler, op.input, op.output));
}

void add_op(Scheduler& scheduler, const op::Clamp& op) {
  MapParams params = map_params(scheduler, op.input, op.output);
  params.bounds = op.bounds;
  add_map(scheduler, kMapScale, params);
}

void add_op(Scheduler& scheduler, const op::Scale& op) {
  MapParams params = map_params(scheduler, op.input, op.output);
  params.factor = op.factor;
  params.cap = op.cap.value_or(0);
  add_map(scheduler, op.cap ? kMapSoftCap : kMapScale, params);
}

void add_op(Scheduler& scheduler, const op::Multiply& op) {
  add_map(scheduler, kMapMultiply, map_params(scheduler, op.left, op.output, op.right));
}

void add_op(Scheduler& scheduler, const op::Modulate& op) {
  const auto [source, column, form] = op.modulation;
  MapParams params = map_params(scheduler, op.input, op.output, source);
  params.second_column = column;
  add_map(scheduler, form == Modulation::Form::tanh ? kMapModulateTanh : kMapModulateOnePlus,
          params);
}

void add_op(Scheduler& scheduler, const op::Add& op) {
  if (!op.right_norm && !op.next) {
    MapParams params = map_params(scheduler, op.left, op.output, op.right);
    params.factor = op.factor;
    return add_map(scheduler, kMapAdd, params);
  }
  const int run =
      op.right_norm ? scheduler.columns(op.right_norm->gain) : scheduler.width(op.output);
  NormalizeParams params = normalize_params(scheduler, op.right, op.output, run);
  params.left = scheduler.operand(op.left);
  params.norm = norm_params(scheduler, op.right_norm, op.right_modulation);
  params.factor = op.factor;
  if (op.next) {
    params.next = norm_params(scheduler, op.next->norm, op.next->modulation);
    params.next_result = scheduler.operand(op.next->output);
    params.bounds = op.next->bounds;
  }
  add_normalize(scheduler, params);
}

void add_op(Scheduler& scheduler, const op::Convolve& op) {
  const auto& [lines, columns, depthwise] = op.kernel;
  const int width = scheduler.width(op.output);
  const ConvolveParams params{
      .step = scheduler.step(),
      .rows = scheduler.rows(op.output),
      .lines = std::bit_cast<ConvolveAxis>(lines),
      .columns = std::bit_cast<ConvolveAxis>(columns),
      .depthwise = depthwise,
      .in_channels = scheduler.width(op.input) / (lines.size * columns.size),
      .out_channels = width / (lines.size / lines.stride) / (columns.size / columns.stride),
      .source = scheduler.operand(op.input),
      .weights = scheduler.vector(op.weight),
      .result = scheduler.operand(op.output)};
  scheduler.add({"convolve", kThreads},
                {ceil_div<int64_t>(int64_t{params.rows.capacity} * width, kThreads)}, params);
}

void add_op(Scheduler& scheduler, const op::Enlarge& op) {
  MapParams params =
      picture_params(scheduler, op.input, op.output, 4 * op.raster.pixels(), op.channels);
  params.run = op.raster.width;
  add_map(scheduler, kMapEnlarge, params);
}

void add_op(Scheduler& scheduler, const op::GroupNorm& op) {
  const MomentParams moments = add_moments(scheduler, op);
  MapParams params =
      picture_params(scheduler, op.input, op.output, moments.pixels, moments.channels);
  params.second = {moments.means, true};
  params.gain = moments.scales;
  params.bias = scheduler.vector(op.bias);
  add_map(scheduler, op.silu ? kMapCentreSilu : kMapCentre, params);
}

void add_op(Scheduler& scheduler, const op::Narrow& op) {
  add_map(scheduler, kMapNarrow, map_params(scheduler, op.input, op.output));
}

void add_op(Scheduler& scheduler, const op::Pool& op) {
  PoolParams params{.step = scheduler.step(),
                    .rows = scheduler.rows(op.output),
                    .width = scheduler.width(op.input),
                    .source = scheduler.operand(op.input),
                    .result = scheduler.operand(op.output),
                    .result_width = scheduler.width(op.output)};
  for (const Pooling pooling : op.poolings) {
    scheduler.add({"pool", kThreads, constants(pooling)},
                  {ceil_div(params.width, kPoolColumns), params.rows.capacity}, params);
    params.result_column += params.width;
  }
}

}  // namespace quern::vulkan
