// The ops that multiply by a matrix or a cache.
#include <limits>

#include "backends/reference/executor.h"
#include "backends/reference/vectors.h"
#include "base/threads.h"

namespace quern {
namespace {

using reference::activate;
using reference::add_scaled;
using reference::dot;
using reference::split;

void softmax(std::span<float> scores) {
  const float largest = *std::ranges::max_element(scores);
  double total = 0;
  for (float& score : scores) total += score = std::exp(score - largest);
  for (float& score : scores) score /= static_cast<float>(total);
}

// Adds to the channels of one output pixel what one tap makes of an input pixel.
void add_tap(std::span<float> sum, std::span<const float> pixel, std::span<const float> tap,
             bool depthwise) {
  for (size_t channel = 0; channel < pixel.size(); ++channel) {
    if (depthwise) {
      sum[channel] += pixel[channel] * tap[channel];
    } else {
      add_scaled(sum, pixel[channel], tap.subspan(channel * sum.size(), sum.size()));
    }
  }
}

// The tokens that chose one expert.
struct Route {
  std::vector<std::span<float>> inputs;
  std::vector<std::span<float>> outputs;
  std::vector<float> weights;
};

}  // namespace

void ReferenceExecutor::project(const Projection& projection, int matrix, const Vectors& inputs,
                                const Vectors& outputs) const {
  const Weight& matrices = weight(projection.weight);
  std::vector<float> bias(matrices.rows);
  if (projection.bias) unpack_row(weight(*projection.bias), 0, matrix, bias);
  constexpr int64_t kRowsInTask = 256;
  parallel_for(threads_, ceil_div(matrices.rows, kRowsInTask), [&](int64_t task, int) {
    std::vector<float> weights(matrices.columns);
    for (int64_t row = task * kRowsInTask; row < std::min((task + 1) * kRowsInTask, matrices.rows);
         ++row) {
      unpack_row(matrices, matrix, row, weights);
      for (size_t i = 0; i < inputs.size(); ++i)
        outputs[i][row] = std::clamp(dot(weights, inputs[i]) + bias[row], projection.bounds.low,
                                     projection.bounds.high);
    }
  });
}

void ReferenceExecutor::run(const op::Linear& op) {
  project(op.projections[0], 0, rows(op.input), rows(op.outputs[0]));
}

void ReferenceExecutor::run(const op::Convolve& op) {
  const StripKernel::Axis& lines = op.kernel.lines;
  const StripKernel::Axis& columns = op.kernel.columns;
  std::vector<float> weights = unpack(weight(op.weight));
  const int tap_count = lines.taps * columns.taps;
  const Vectors taps = split(weights.data(), tap_count, weights.size() / tap_count);
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  std::ranges::fill(numbers(op.output), 0.0F);

  for (const Span& span : batch_->spans) {
    const auto pixels = [&](const Vectors& all, int in_row) {
      const Vector first = all[span.first_row];
      return split(first.data(), static_cast<size_t>(span.count) * in_row, first.size() / in_row);
    };
    const int out_columns = columns.size / columns.stride;
    const Vectors sources = pixels(in, lines.size * columns.size);
    const Vectors sums = pixels(out, lines.size / lines.stride * out_columns);
    parallel_for(threads_, std::ssize(sums), [&](int64_t pixel, int) {
      for (int tap = 0; tap < tap_count; ++tap) {
        const int64_t y = pixel / out_columns * lines.stride - lines.before + tap / columns.taps;
        const int64_t x =
            pixel % out_columns * columns.stride - columns.before + tap % columns.taps;
        if (y < 0 || y >= int64_t{span.count} * lines.size || x < 0 || x >= columns.size) continue;
        add_tap(sums[pixel], sources[y * columns.size + x], taps[tap], op.kernel.depthwise);
      }
    });
  }
}

// The keys, then the values, at a position of the sequence that `token` belongs to.
float* ReferenceExecutor::cached(int cache, int token, int position) const {
  const Cache& shape = program().graph.caches[cache];
  const PageTable& table = batch_->page_tables[shape.group];
  const int64_t page = table.pages[table.origins[batch_->span_of(token)] + position / kPageSize];
  return caches_[cache].get() +
         (page * kPageSize + position % kPageSize) * 2 * shape.kv_heads * shape.head_size;
}

void ReferenceExecutor::store_keys(const op::Attention& op) {
  if (!op.key || !op.value) return;
  const Vectors keys = rows(*op.key);
  const Vectors values = rows(*op.value);
  for (int token = 0; token < std::ssize(keys); ++token) {
    float* slot = cached(op.cache, token, positions()[token]);
    std::ranges::copy(values[token], std::ranges::copy(keys[token], slot).out);
  }
}

void ReferenceExecutor::run(const op::Attention& op) {
  store_keys(op);
  const Cache& cache = program().graph.caches[op.cache];
  const size_t size = cache.head_size;
  const size_t width = cache.kv_heads * size;
  const Vectors queries = rows(op.query);
  const Vectors out = rows(op.output);
  const size_t heads = program().graph.values[op.query].width / size;
  const std::vector<float> sinks =
      op.sinks ? unpack(weight(*op.sinks))
               : std::vector(heads, -std::numeric_limits<float>::infinity());
  const std::vector<float> relative =
      op.relative_keys ? unpack(weight(*op.relative_keys)) : std::vector<float>();

  parallel_for(threads_, std::ssize(queries), [&](int64_t row, int) {
    const int token = token_of(op.query, row);
    const int position = positions()[token];
    const int first = std::max(position - op.window.behind, 0);
    std::vector<const float*> seen(batch_->last_key(op.window, token) + 1 - first);
    for (int j = 0; j < std::ssize(seen); ++j) seen[j] = cached(op.cache, token, first + j);
    std::vector<float> scores(seen.size() + 1);
    for (size_t head = 0; head < heads; ++head) {
      const Vector query = queries[row].subspan(head * size, size);
      const Vector result = out[row].subspan(head * size, size);
      const size_t column = head / (heads / cache.kv_heads) * size;
      for (size_t j = 0; j < seen.size(); ++j) {
        float score = dot(query, {seen[j] + column, size});
        if (op.relative_keys)
          score += dot(query, {&relative[(position - first - j) * width + column], size});
        scores[j] = op.cap ? *op.cap * std::tanh(op.scale * score / *op.cap) : op.scale * score;
      }
      scores.back() = sinks[head];
      softmax(scores);
      std::ranges::fill(result, 0.0F);
      for (size_t j = 0; j < seen.size(); ++j)
        add_scaled(result, scores[j], {seen[j] + width + column, size});
    }
  });
}

void ReferenceExecutor::run(const op::Experts& op) {
  const Vectors in = rows(op.input);
  const Vectors scores = rows(op.scores);
  const Vectors out = rows(op.output);

  std::vector<Route> routes(scores[0].size());
  const std::vector<float> scales =
      op.scales ? unpack(weight(*op.scales)) : std::vector(routes.size(), 1.0F);
  for (size_t row = 0; row < in.size(); ++row) {
    std::vector<int> order(routes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](int expert) { return scores[row][expert]; });
    std::vector<float> weights(op.active);
    for (int rank = 0; rank < op.active; ++rank) weights[rank] = scores[row][order[rank]];
    softmax(weights);
    for (int rank = 0; rank < op.active; ++rank) {
      Route& route = routes[order[rank]];
      route.inputs.push_back(in[row]);
      route.outputs.push_back(out[row]);
      route.weights.push_back(weights[rank] * scales[order[rank]]);
    }
    std::ranges::fill(out[row], 0.0F);
  }

  const size_t hidden = weight(op.gate.weight).rows;
  const size_t width = out[0].size();
  for (int expert = 0; expert < std::ssize(routes); ++expert) {
    const Route& route = routes[expert];
    const size_t count = route.inputs.size();
    if (count == 0) continue;
    std::vector<float> gate(count * hidden);
    std::vector<float> up(count * hidden);
    std::vector<float> down(count * width);
    project(op.gate, expert, route.inputs, split(gate.data(), count, hidden));
    project(op.up, expert, route.inputs, split(up.data(), count, hidden));
    for (size_t i = 0; i < gate.size(); ++i) gate[i] = activate(op.activation, gate[i], up[i]);
    const Vectors results = split(down.data(), count, width);
    project(op.down, expert, split(gate.data(), count, hidden), results);
    for (size_t i = 0; i < count; ++i) add_scaled(route.outputs[i], route.weights[i], results[i]);
  }
}

}  // namespace quern
