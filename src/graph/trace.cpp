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

Rows rows_of(Tensor x) {
  return x.graph->values[x.id].rows;
}

Tensor add_value(Graph& graph, Rows rows, int64_t width) {
  graph.values.push_back({rows, static_cast<int>(width)});
  return {&graph, static_cast<ValueId>(graph.values.size() - 1)};
}

Tensor add_value_like(Tensor x) {
  return add_value(*x.graph, rows_of(x), x.width());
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
  require(left.width() == right.width() && rows_of(left) == rows_of(right),
          "{}: the operands' shapes differ (widths {} and {})", name, left.width(), right.width());
}

Projection add_projection(Graph& graph, const Dense& layer, int64_t matrices, int64_t inputs) {
  const Weight& weight = layer.weight;
  require(weight.matrices == matrices, "{}: expected {} matrices, found {}", weight.name, matrices,
          weight.matrices);
  require(weight.columns == inputs, "{}: takes {} inputs, but is given {}", weight.name,
          weight.columns, inputs);
  Projection projection{.weight = add_weight(graph, weight)};
  if (const auto& bias = layer.bias) {
    require(bias->rows == matrices && bias->columns == weight.rows,
            "{}: expected [{}, {}], found [{}, {}]", bias->name, matrices, weight.rows, bias->rows,
            bias->columns);
    projection.bias = add_weight(graph, *bias);
  }
  return projection;
}

int add_cache(Tensor key, Tensor value, int head_size, int behind) {
  Graph& graph = *key.graph;
  for (const Op& op : graph.ops) {
    const auto* other = std::get_if<op::Attention>(&op);
    if (other != nullptr && other->key == key.id && other->value == value.id &&
        other->window.behind == behind && graph.caches[other->cache].head_size == head_size) {
      return other->cache;
    }
  }
  const auto group = std::ranges::find(graph.cache_groups, behind, &CacheGroup::behind);
  graph.caches.push_back(
      {key.width() / head_size, head_size, static_cast<int>(group - graph.cache_groups.begin())});
  if (group == graph.cache_groups.end()) graph.cache_groups.push_back({behind});
  return static_cast<int>(graph.caches.size() - 1);
}

}  // namespace

Tensor embed(Graph& graph, const Weight& table) {
  const Tensor out = add_value(graph, Rows::tokens, table.columns);
  graph.ops.emplace_back(op::Embed{add_weight(graph, table), out.id});
  return out;
}

Tensor rms_norm(Tensor x, const Weight& gain, float epsilon) {
  require(gain.rows == 1 && x.width() % gain.columns == 0,
          "{}: a gain of {} does not divide a width of {}", gain.name, gain.columns, x.width());
  const Tensor out = add_value_like(x);
  x.graph->ops.emplace_back(op::Norm{x.id, {add_weight(*x.graph, gain), epsilon}, out.id});
  return out;
}

Tensor rope(Tensor x, const Rotary& rotary) {
  const auto head_size = 2 * std::ssize(rotary.frequencies);
  require(head_size > 0 && x.width() % head_size == 0,
          "rope: heads of {} do not divide a width of {}", head_size, x.width());
  require(rows_of(x) == Rows::tokens, "rope: needs a row for every token");
  Graph& graph = *x.graph;
  auto known = std::ranges::find_if(graph.weights, [&](const Weight& weight) {
    return weight.name == "rope" && unpack(weight) == rotary.frequencies;
  });
  const WeightId frequencies = add_weight(
      graph, known != graph.weights.end() ? *known : float_weight("rope", 1, rotary.frequencies));
  const Tensor out = add_value_like(x);
  graph.ops.emplace_back(op::Rotate{x.id, {frequencies, rotary.magnitude}, out.id});
  return out;
}

Tensor linear(Tensor x, const Dense& layer) {
  const Projection projection = add_projection(*x.graph, layer, 1, x.width());
  const Tensor out = add_value(*x.graph, rows_of(x), layer.weight.rows);
  x.graph->ops.emplace_back(
      op::Linear{.input = x.id, .projections = {projection}, .outputs = {out.id}});
  return out;
}

Tensor glu(Tensor gate, Tensor up, const Glu& activation) {
  require_same_shape("glu", gate, up);
  const Tensor out = add_value_like(gate);
  gate.graph->ops.emplace_back(op::Activate{gate.id, up.id, activation, out.id});
  return out;
}

Tensor scale(Tensor x, float factor) {
  const Tensor out = add_value_like(x);
  x.graph->ops.emplace_back(op::Scale{x.id, factor, {}, out.id});
  return out;
}

Tensor soft_cap(Tensor x, float cap) {
  const Tensor out = add_value_like(x);
  x.graph->ops.emplace_back(op::Scale{x.id, 1, cap, out.id});
  return out;
}

Tensor operator+(Tensor left, Tensor right) {
  require_same_shape("add", left, right);
  const Tensor out = add_value_like(left);
  left.graph->ops.emplace_back(op::Add{left.id, right.id, out.id});
  return out;
}

Tensor attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options) {
  require_same_shape("attention", key, value);
  require(rows_of(query) == Rows::tokens && rows_of(key) == Rows::tokens,
          "attention: needs a row for every token");
  const int head_size = options.head_size;
  require(head_size > 0 && key.width() % head_size == 0 && query.width() % key.width() == 0,
          "attention: {} query and {} key columns are not whole groups of heads of {}",
          query.width(), key.width(), head_size);
  Graph& graph = *query.graph;
  const Tensor out = add_value_like(query);
  op::Attention attention{
      .query = query.id,
      .key = key.id,
      .value = value.id,
      .cache = add_cache(key, value, head_size, options.window.behind),
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(head_size))),
      .window = options.window,
      .output = out.id};
  if (const auto& sinks = options.sinks) {
    require(sinks->columns * head_size == query.width(),
            "{}: expected one sink for each of {} heads, found {}", sinks->name,
            query.width() / head_size, sinks->columns);
    attention.sinks = add_weight(graph, *sinks);
  }
  graph.ops.emplace_back(attention);
  return out;
}

Tensor experts(Tensor x, Tensor scores, const ExpertLayers& layers) {
  const int count = scores.width();
  require(layers.active >= 1 && layers.active <= count, "experts: cannot choose {} of {}",
          layers.active, count);
  require(rows_of(x) == rows_of(scores), "experts: needs a score row for each input row");
  const int64_t hidden = layers.gate.weight.rows;
  require(layers.up.weight.rows == hidden, "{}: expected {} rows like the gate, found {}",
          layers.up.weight.name, hidden, layers.up.weight.rows);
  require(!layers.scales || layers.scales->columns == count,
          "experts: expected one scale for each of {}", count);
  Graph& graph = *x.graph;
  const Tensor out = add_value(graph, rows_of(x), layers.down.weight.rows);
  graph.ops.emplace_back(op::Experts{
      .input = x.id,
      .scores = scores.id,
      .active = layers.active,
      .gate = add_projection(graph, layers.gate, count, x.width()),
      .up = add_projection(graph, layers.up, count, x.width()),
      .down = add_projection(graph, layers.down, count, hidden),
      .activation = layers.activation,
      .scales = layers.scales ? std::optional(add_weight(graph, *layers.scales)) : std::nullopt,
      .output = out.id});
  return out;
}

Tensor wanted_rows(Tensor x) {
  require(rows_of(x) == Rows::tokens, "wanted_rows: the value is already narrowed");
  const Tensor out = add_value(*x.graph, Rows::wanted, x.width());
  x.graph->ops.emplace_back(op::Narrow{x.id, out.id});
  return out;
}

}  // namespace quern
