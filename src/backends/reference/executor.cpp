#include "backends/reference/executor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/threads.h"

namespace quern {
namespace {

float dot(std::span<const float> left, std::span<const float> right) {
  // Separate sums are both more accurate and faster than one.
  constexpr size_t kLanes = 16;
  float sums[kLanes] = {};
  size_t i = 0;
  for (; i + kLanes <= left.size(); i += kLanes) {
#pragma GCC unroll 16
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += left[i + lane] * right[i + lane];
  }
  float total = 0;
  for (; i < left.size(); ++i) total += left[i] * right[i];
  return std::accumulate(sums, sums + kLanes, total);
}

void add_scaled(std::span<float> sum, float scale, std::span<const float> term) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += scale * term[i];
}

void softmax(std::span<float> scores) {
  const float largest = *std::ranges::max_element(scores);
  double total = 0;
  for (float& score : scores) total += score = std::exp(score - largest);
  for (float& score : scores) score /= static_cast<float>(total);
}

float activate(const Glu& activation, float gate, float up) {
  gate = std::min(gate, activation.limit);
  up = std::clamp(up, -activation.limit, activation.limit);
  const float drive = activation.sharpness * (gate + activation.cubic * gate * gate * gate);
  return gate / (1 + std::exp(-drive)) * (up + activation.up_offset);
}

std::vector<std::span<float>> split(float* data, size_t rows, size_t width) {
  std::vector<std::span<float>> parts(rows);
  for (size_t row = 0; row < rows; ++row) parts[row] = {data + row * width, width};
  return parts;
}

// The tokens that chose one expert.
struct Route {
  std::vector<std::span<float>> inputs;
  std::vector<std::span<float>> outputs;
  std::vector<float> weights;
};

}  // namespace

ReferenceExecutor::ReferenceExecutor(const Program& program, int threads)
    : HostExecutor(program), threads_(threads) {
  for (const Cache& cache : program.graph.caches) {
    caches_.push_back(std::make_unique_for_overwrite<float[]>(cache_floats(program, cache)));
  }
}

int64_t ReferenceExecutor::cache_floats(const Program& program, const Cache& cache) {
  return int64_t{program.capacity.pages[cache.group]} * kPageSize * 2 * cache.kv_heads *
         cache.head_size;
}

void ReferenceExecutor::compute(int plan, int op, const Batch& batch) {
  plan_ = plan;
  batch_ = &batch;
  std::visit([this](const auto& typed) { run(typed); }, program().plans[plan].ops[op]);
}

ReferenceExecutor::Vectors ReferenceExecutor::rows(ValueId value) {
  const Value& shape = program().graph.values[value];
  return split(data(plan_, value), batch_->rows(shape.rows), shape.width);
}

void ReferenceExecutor::run(const op::Embed& op) {
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row)
    unpack_row(weight(op.table), 0, tokens()[row], out[row]);
}

void ReferenceExecutor::run(const op::Norm& op) {
  const std::vector<float> gain = unpack(weight(op.norm.gain));
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < in.size(); ++row) {
    for (size_t first = 0; first < in[row].size(); first += gain.size()) {
      const Vector x = in[row].subspan(first, gain.size());
      const float rms = std::sqrt(dot(x, x) / static_cast<float>(x.size()) + op.norm.epsilon);
      for (size_t i = 0; i < x.size(); ++i) out[row][first + i] = gain[i] * x[i] / rms;
    }
  }
}

void ReferenceExecutor::run(const op::Rotate& op) {
  const std::vector<float> frequencies = unpack(weight(op.rope.frequencies));
  const size_t half = frequencies.size();
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < in.size(); ++row) {
    for (size_t pair = 0; pair < half; ++pair) {
      const float angle = static_cast<float>(positions()[row]) * frequencies[pair];
      const float cos = op.rope.magnitude * std::cos(angle);
      const float sin = op.rope.magnitude * std::sin(angle);
      for (size_t i = pair; i < in[row].size(); i += 2 * half) {
        out[row][i] = in[row][i] * cos - in[row][i + half] * sin;
        out[row][i + half] = in[row][i + half] * cos + in[row][i] * sin;
      }
    }
  }
}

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
        outputs[i][row] = dot(weights, inputs[i]) + bias[row];
    }
  });
}

void ReferenceExecutor::run(const op::Linear& op) {
  project(op.projections[0], 0, rows(op.input), rows(op.outputs[0]));
}

void ReferenceExecutor::run(const op::Activate& op) {
  const Vectors gate = rows(op.gate);
  const Vectors up = rows(op.up);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    for (size_t i = 0; i < out[row].size(); ++i)
      out[row][i] = activate(op.activation, gate[row][i], up[row][i]);
  }
}

void ReferenceExecutor::run(const op::Scale& op) {
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    std::ranges::transform(in[row], out[row].begin(), [&](float x) {
      return op.cap ? *op.cap * std::tanh(op.factor * x / *op.cap) : op.factor * x;
    });
  }
}

void ReferenceExecutor::run(const op::Add& op) {
  const Vectors left = rows(op.left);
  const Vectors right = rows(op.right);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    std::ranges::transform(left[row], right[row], out[row].begin(), std::plus());
  }
}

void ReferenceExecutor::run(const op::Narrow& op) {
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row)
    std::ranges::copy(in[batch_->wanted[row]], out[row].begin());
}

void ReferenceExecutor::run(const op::Attention& op) {
  const Cache& cache = program().graph.caches[op.cache];
  const PageTable& table = batch_->page_tables[cache.group];
  const size_t size = cache.head_size;
  const size_t width = cache.kv_heads * size;
  const Vectors queries = rows(op.query);
  const Vectors keys = rows(op.key);
  const Vectors values = rows(op.value);
  const Vectors out = rows(op.output);
  const size_t heads = queries[0].size() / size;
  const std::vector<float> sinks =
      op.sinks ? unpack(weight(*op.sinks))
               : std::vector(heads, -std::numeric_limits<float>::infinity());

  for (size_t index = 0; index < batch_->spans.size(); ++index) {
    const Span& span = batch_->spans[index];
    const auto cached = [&](int position) {  // the keys, then the values
      const int64_t page = table.pages[table.origins[index] + position / kPageSize];
      return caches_[op.cache].get() + (page * kPageSize + position % kPageSize) * 2 * width;
    };
    for (int i = 0; i < span.count; ++i) {
      std::ranges::copy(keys[span.first_row + i], cached(span.position + i));
      std::ranges::copy(values[span.first_row + i], cached(span.position + i) + width);
    }
    parallel_for(threads_, span.count, [&](int64_t i, int) {
      const int position = span.position + static_cast<int>(i);
      const int first = std::max(position - op.window.behind, 0);
      const int end = std::min(position + op.window.ahead + 1, span.position + span.count);
      std::vector<float> scores(end - first + 1);
      for (size_t head = 0; head < heads; ++head) {
        const Vector query = queries[span.first_row + i].subspan(head * size, size);
        const Vector result = out[span.first_row + i].subspan(head * size, size);
        const size_t column = head / (heads / cache.kv_heads) * size;
        for (int j = first; j < end; ++j)
          scores[j - first] = op.scale * dot(query, {cached(j) + column, size});
        scores.back() = sinks[head];
        softmax(scores);
        std::ranges::fill(result, 0.0F);
        for (int j = first; j < end; ++j)
          add_scaled(result, scores[j - first], {cached(j) + width + column, size});
      }
    });
  }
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
