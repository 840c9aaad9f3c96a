#include "graph/trace.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace quern {
namespace {

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(Fault::bad_input, format, std::forward<Args>(args)...);
}

Tensor add_value(Graph& graph, Rows rows, int64_t width) {
  graph.values.push_back({rows, static_cast<int>(width)});
  return {&graph, static_cast<ValueId>(graph.values.size() - 1)};
}

Tensor add_value_like(Tensor x) {
  return add_value(*x.graph, x.rows(), x.width());
}

// A weight that is used twice, such as a tied embedding, keeps one id so that it is loaded once.
WeightId add_weight(Graph& graph, const Weight& weight) {
  const auto known = std::ranges::find_if(graph.weights, [&](const Weight& other) {
    return other.codes.data == weight.codes.data && other.name == weight.name &&
           other.rows == weight.rows && other.columns == weight.columns;
  });
  const auto id = static_cast<WeightId>(known - graph.weights.begin());
  if (known == graph.weights.end()) graph.weights.push_back(weight);
  return id;
}

void require_same_shape(const char* name, Tensor left, Tensor right) {
  require(left.width() == right.width() && left.rows() == right.rows(),
          "{}: the operands' shapes differ (widths {} and {})", name, left.width(), right.width());
}

Projection add_projection(Graph& graph, const Dense& layer, int64_t matrices, int64_t inputs) {
  const Weight& weight = layer.weight;
  require(weight.matrices == matrices, "{}: expected {} matrices, found {}", weight.name, matrices,
          weight.matrices);
  require(weight.columns == inputs, "{}: takes {} inputs, but is given {}", weight.name,
          weight.columns, inputs);
  require(layer.bounds.low <= layer.bounds.high, "{}: its output bounds are {} and {}", weight.name,
          layer.bounds.low, layer.bounds.high);
  Projection projection{.weight = add_weight(graph, weight), .bounds = layer.bounds};
  if (const auto& bias = layer.bias) {
    require(bias->rows == matrices && bias->columns == weight.rows,
            "{}: expected [{}, {}], found [{}, {}]", bias->name, matrices, weight.rows, bias->rows,
            bias->columns);
    projection.bias = add_weight(graph, *bias);
  }
  return projection;
}

std::optional<WeightId> add_weight(Graph& graph, const std::optional<Weight>& weight) {
  return weight ? std::optional(add_weight(graph, *weight)) : std::nullopt;
}

WeightId add_gain(Tensor x, const Weight& gain) {
  require(gain.rows == 1 && x.width() % gain.columns == 0,
          "{}: a gain of {} does not divide a width of {}", gain.name, gain.columns, x.width());
  return add_weight(*x.graph, gain);
}

// Appends an op whose output is shaped like `x`.
template <typename T>
Tensor append_like(Tensor x, T op) {
  const Tensor out = add_value_like(x);
  op.output = out.id;
  x.graph->ops.emplace_back(std::move(op));
  return out;
}

template <typename T>
const T* find_op(const Graph& graph, const auto& matches) {
  for (const Op& op : graph.ops) {
    if (const T* typed = std::get_if<T>(&op); typed != nullptr && matches(*typed)) return typed;
  }
  return nullptr;
}

Tensor append_affine(Tensor x, const Weight& gain, const std::optional<Weight>& bias,
                     std::optional<float> epsilon) {
  require(!bias || (bias->rows == 1 && bias->columns == gain.columns),
          "{}: its bias has another shape", gain.name);
  return append_like(x, op::Affine{x.id, add_gain(x, gain), add_weight(*x.graph, bias), epsilon});
}

Tensor append_supply(Graph& graph, op::Supply supply, int width, Rows rows = Rows::tokens) {
  supply.port = static_cast<int>(std::ranges::count_if(
      graph.ops, [](const Op& op) { return std::holds_alternative<op::Supply>(op); }));
  const Tensor out = add_value(graph, rows, width);
  supply.output = out.id;
  graph.ops.emplace_back(supply);
  return out;
}

Planes add_planes(const Planes& like, const Raster& raster, int64_t channels) {
  const int64_t numbers = raster.pixels() * channels;
  require(like.values.rows() == Rows::tokens && numbers % like.rows == 0,
          "{} by {} pixels of {} channels do not make {} whole rows", raster.width, raster.height,
          channels, like.rows);
  return {add_value(*like.values.graph, Rows::tokens, numbers / like.rows), like.rows, raster};
}

int add_cache(Graph& graph, int kv_heads, int head_size, int behind) {
  if (graph.whole_sequences) {
    const auto same = std::ranges::find_if(graph.caches, [&](const Cache& cache) {
      return cache.kv_heads == kv_heads && cache.head_size == head_size;
    });
    if (same != graph.caches.end()) return static_cast<int>(same - graph.caches.begin());
    behind = Window::kUnbounded;
  }
  const auto group = std::ranges::find(graph.cache_groups, behind, &CacheGroup::behind);
  graph.caches.push_back(
      {kv_heads, head_size, static_cast<int>(group - graph.cache_groups.begin())});
  if (group == graph.cache_groups.end()) graph.cache_groups.push_back({behind});
  return static_cast<int>(graph.caches.size() - 1);
}

void check_attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options) {
  require_same_shape("attention", key, value);
  require(key.rows() == Rows::tokens, "attention: needs a key for every token");
  const int head_size = options.head_size;
  require(head_size > 0 && key.width() % head_size == 0 && query.width() % key.width() == 0,
          "attention: {} query and {} key columns are not whole groups of heads of {}",
          query.width(), key.width(), head_size);
  if (const auto& sinks = options.sinks) {
    require(sinks->columns * head_size == query.width(),
            "{}: expected one sink for each of {} heads, found {}", sinks->name,
            query.width() / head_size, sinks->columns);
  }
  require(options.relative_keys || !options.cap, "attention: a cap needs relative keys");
  if (const auto& relative = options.relative_keys) {
    const Window& window = options.window;
    require(query.graph->whole_sequences && query.rows() == Rows::tokens && window.ahead == 0 &&
                !window.blocks && !options.sinks,
            "attention: relative keys need a plain causal window over whole sequences");
    require(relative->rows == 1 && relative->columns == (window.behind + int64_t{1}) * key.width(),
            "{}: expected {} keys of {}", relative->name, window.behind + 1, key.width());
  }
}

}  // namespace

Tensor embed(Graph& graph, const Weight& table, const EmbedOptions& options) {
  const Tensor out = add_value(graph, options.rows, table.columns);
  graph.ops.emplace_back(op::Embed{add_weight(graph, table), options.axis, options.mapped, out.id});
  return out;
}

Tensor input(Graph& graph, int width, Element element) {
  return append_supply(graph, {.element = element}, width);
}

Tensor condition(Graph& graph, int width) {
  return append_supply(graph, {}, width, Rows::one);
}

Tensor splice(Tensor x) {
  require(x.rows() == Rows::tokens, "splice: needs a row for every token");
  return append_supply(*x.graph, {.rest = x.id}, x.width());
}

Tensor rms_norm(Tensor x, const Weight& gain, float epsilon) {
  return append_like(x, op::Norm{x.id, {add_gain(x, gain), epsilon}});
}

Tensor layer_norm(Tensor x, const Weight& gain, const std::optional<Weight>& bias, float epsilon) {
  return append_affine(x, gain, bias, epsilon);
}

Tensor affine(Tensor x, const Weight& gain, const std::optional<Weight>& bias) {
  return append_affine(x, gain, bias, {});
}

Tensor rope(Tensor x, const Rotary& rotary) {
  const auto head_size = 2 * std::ssize(rotary.frequencies);
  require(head_size > 0 && x.width() % head_size == 0,
          "rope: heads of {} do not divide a width of {}", head_size, x.width());

  Graph& graph = *x.graph;
  auto known = std::ranges::find_if(graph.weights, [&](const Weight& weight) {
    return weight.name == "rope" && unpack(weight) == rotary.frequencies;
  });
  const WeightId frequencies = add_weight(
      graph, known != graph.weights.end() ? *known : float_weight("rope", 1, rotary.frequencies));
  return append_like(x, op::Rotate{x.id, {frequencies, rotary.magnitude, rotary.axis_ends}});
}

Tensor linear(Tensor x, const Dense& layer) {
  const Projection projection = add_projection(*x.graph, layer, 1, x.width());
  const Tensor out = add_value(*x.graph, x.rows(), layer.weight.rows);
  x.graph->ops.emplace_back(
      op::Linear{.input = x.id, .projections = {projection}, .outputs = {out.id}});
  return out;
}

Tensor convolve(Tensor x, const Weight& weight, const StripKernel& kernel) {
  const auto& [lines, columns, depthwise] = kernel;
  require(x.graph->whole_sequences && x.rows() == Rows::tokens,
          "{}: a convolution needs whole sequences", weight.name);
  require(x.width() % (lines.size * columns.size) == 0 && lines.size % lines.stride == 0 &&
              columns.size % columns.stride == 0,
          "{}: a row of {} is no strip of {} by {} in strides of {} and {}", weight.name, x.width(),
          lines.size, columns.size, lines.stride, columns.stride);
  const int channels = x.width() / (lines.size * columns.size);
  const int64_t terms = int64_t{lines.taps} * columns.taps * (depthwise ? 1 : channels);
  const int64_t outputs = weight.columns / terms;
  require(weight.rows == 1 && weight.columns % terms == 0 && (!depthwise || outputs == channels),
          "{}: {} values do not fit {} by {} taps over {} channels", weight.name, weight.columns,
          lines.taps, columns.taps, channels);
  const Tensor out =
      add_value(*x.graph, Rows::tokens,
                outputs * (lines.size / lines.stride) * (columns.size / columns.stride));
  x.graph->ops.emplace_back(op::Convolve{x.id, add_weight(*x.graph, weight), kernel, out.id});
  return out;
}

Tensor glu(Tensor gate, Tensor up, const Glu& activation, std::optional<int> up_column) {
  if (up_column) {
    require(gate.rows() == up.rows() && *up_column + gate.width() <= up.width(),
            "glu: {} columns from {} on lie outside a width of {}", gate.width(), *up_column,
            up.width());
  } else {
    require_same_shape("glu", gate, up);
  }
  return append_like(gate, op::Activate{gate.id, up.id, up_column.value_or(0), activation});
}

Tensor apply(Tensor x, Function function) {
  return append_like(x, op::Apply{x.id, function});
}

Tensor clamp(Tensor x, const Bounds& bounds) {
  require(bounds.low <= bounds.high, "clamp: the bounds are {} and {}", bounds.low, bounds.high);
  if (bounds == Bounds{}) return x;
  const auto* same = find_op<op::Clamp>(
      *x.graph, [&](const op::Clamp& op) { return op.input == x.id && op.bounds == bounds; });
  return same != nullptr ? Tensor{x.graph, same->output} : append_like(x, op::Clamp{x.id, bounds});
}

Tensor scale(Tensor x, float factor) {
  return append_like(x, op::Scale{x.id, factor});
}

Tensor soft_cap(Tensor x, float cap) {
  return append_like(x, op::Scale{x.id, 1, cap});
}

Tensor modulate(Tensor x, Tensor source, int column, Modulation::Form form) {
  require(source.rows() == Rows::one && column >= 0 && column + x.width() <= source.width(),
          "modulate: needs one row with {} columns from {} on, and has {}", x.width(), column,
          source.width());
  return append_like(x, op::Modulate{x.id, {source.id, column, form}});
}

Tensor operator+(Tensor left, Tensor right) {
  require_same_shape("add", left, right);
  return append_like(left, op::Add{left.id, right.id});
}

Tensor operator*(Tensor left, Tensor right) {
  require_same_shape("multiply", left, right);
  return append_like(left, op::Multiply{left.id, right.id});
}

Tensor attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options) {
  check_attention(query, key, value, options);
  Graph& graph = *query.graph;
  const int head_size = options.head_size;
  op::Attention attention{
      .query = query.id,
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(head_size))),
      .window = options.window,
      .sinks = add_weight(graph, options.sinks),
      .relative_keys = add_weight(graph, options.relative_keys),
      .cap = options.cap};
  const auto* storer = find_op<op::Attention>(graph, [&](const op::Attention& other) {
    return other.key == key.id && other.value == value.id &&
           other.window.behind == options.window.behind &&
           graph.caches[other.cache].head_size == head_size;
  });
  if (storer != nullptr && !graph.whole_sequences) {
    attention.cache = storer->cache;
  } else {
    attention.key = key.id;
    attention.value = value.id;
    attention.cache = add_cache(graph, key.width() / head_size, head_size, options.window.behind);
  }
  return append_like(query, attention);
}

Tensor experts(Tensor x, Tensor scores, const ExpertLayers& layers) {
  const int count = scores.width();
  require(layers.active >= 1 && layers.active <= count, "experts: cannot choose {} of {}",
          layers.active, count);
  require(x.rows() == scores.rows(), "experts: needs a score row for each input row");
  const int64_t hidden = layers.gate.weight.rows;
  require(layers.up.weight.rows == hidden, "{}: expected {} rows like the gate, found {}",
          layers.up.weight.name, hidden, layers.up.weight.rows);
  require(!layers.scales || layers.scales->columns == count,
          "experts: expected one scale for each of {}", count);
  for (const Dense* layer : {&layers.gate, &layers.up, &layers.down}) {
    require(layer->bounds == Bounds{}, "{}: experts have no bounds", layer->weight.name);
  }
  Graph& graph = *x.graph;
  const Tensor out = add_value(graph, x.rows(), layers.down.weight.rows);
  graph.ops.emplace_back(op::Experts{.input = x.id,
                                     .scores = scores.id,
                                     .active = layers.active,
                                     .gate = add_projection(graph, layers.gate, count, x.width()),
                                     .up = add_projection(graph, layers.up, count, x.width()),
                                     .down = add_projection(graph, layers.down, count, hidden),
                                     .activation = layers.activation,
                                     .scales = add_weight(graph, layers.scales),
                                     .output = out.id});
  return out;
}

Tensor wanted_rows(Tensor x) {
  require(x.rows() == Rows::tokens, "wanted_rows: the value is already narrowed");
  const Tensor out = add_value(*x.graph, Rows::wanted, x.width());
  x.graph->ops.emplace_back(op::Narrow{x.id, out.id});
  return out;
}

Tensor pool(Tensor x, const std::vector<Pooling>& poolings) {
  require(x.rows() == Rows::tokens && !poolings.empty(),
          "pool: needs a row for every token, and a way to pool them");
  const Tensor out = add_value(*x.graph, Rows::wanted, x.width() * std::ssize(poolings));
  x.graph->ops.emplace_back(op::Pool{x.id, poolings, out.id});
  return out;
}

Planes filter(const Planes& x, const Dense& layer, int stride) {
  const auto [height, width] = x.raster;
  require(stride == 1 || (stride == 2 && height % 2 == 0 && width % 2 == 0),
          "{}: cannot cross {} by {} pixels in strides of {}", layer.weight.name, width, height,
          stride);
  require(layer.bounds == Bounds{}, "{}: a filter has no bounds", layer.weight.name);
  Graph& graph = *x.values.graph;
  const int taps = layer.weight.columns == x.channels() ? 1 : 3;
  const Projection projection =
      add_projection(graph, layer, 1, int64_t{taps} * taps * x.channels());
  const Planes out = add_planes(x, {height / stride, width / stride}, layer.weight.rows);
  graph.ops.emplace_back(
      op::Filter{x.values.id, x.raster, projection, taps, stride, out.values.id});
  return out;
}

Planes enlarge(const Planes& x) {
  const Planes out = add_planes(x, {2 * x.raster.height, 2 * x.raster.width}, x.channels());
  x.values.graph->ops.emplace_back(op::Enlarge{x.values.id, x.raster, x.channels(), out.values.id});
  return out;
}

Planes group_norm(const Planes& x, int groups, const Weight& gain, const Weight& bias,
                  float epsilon) {
  const int channels = x.channels();
  require(groups > 0 && channels % groups == 0, "{}: {} channels do not make {} groups", gain.name,
          channels, groups);
  for (const Weight* vector : {&gain, &bias}) {
    require(vector->rows == 1 && vector->columns == channels, "{}: expected {} values, found {}",
            vector->name, channels, vector->rows * vector->columns);
  }
  Graph& graph = *x.values.graph;
  return x.with(
      append_like(x.values, op::GroupNorm{x.values.id, x.raster, groups, add_weight(graph, gain),
                                          add_weight(graph, bias), epsilon}));
}

}  // namespace quern
