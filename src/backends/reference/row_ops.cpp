// The ops that take no product with a matrix or a cache.
#include <functional>
#include <limits>
#include <numbers>

#include "backends/reference/executor.h"
#include "backends/reference/vectors.h"

namespace quern {
namespace {

float evaluate(Function function, float x) {
  switch (function) {
    case Function::relu: return x < 0 ? 0 : x;
    case Function::silu: return x / (1 + std::exp(-x));
    case Function::sigmoid: return 1 / (1 + std::exp(-x));
    case Function::tanh: return std::tanh(x);
    case Function::gelu: break;
  }
  return x * std::erfc(-x / std::numbers::sqrt2_v<float>) / 2;
}

// `position` is that of the first of `rows` in its sequence.
float pool_column(Pooling pooling, std::span<const std::span<float>> rows, size_t column,
                  int position) {
  if (pooling == Pooling::first) return rows.front()[column];
  if (pooling == Pooling::last) return rows.back()[column];
  float largest = -std::numeric_limits<float>::infinity();
  double sum = 0;
  double total = 0;
  for (const std::span<float> row : rows) {
    const double weight = pooling == Pooling::weighted_mean ? ++position : 1;
    if (row[column] > largest || std::isnan(row[column])) largest = row[column];
    sum += weight * row[column];
    total += weight;
  }
  if (pooling == Pooling::max) return largest;
  return static_cast<float>(sum / (pooling == Pooling::root_mean ? std::sqrt(total) : total));
}

}  // namespace

void ReferenceExecutor::run(const op::Embed& op) {
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    const int token = token_of(op.output, row);
    const int index = op.axis ? batch_->coordinates[token][*op.axis] : tokens()[token];
    unpack_row(weight(op.table), 0, index, out[row]);
  }
}

void ReferenceExecutor::run(const op::Supply& op) {
  std::ranges::fill(numbers(op.output), 0.0F);
  if (op.rest) std::ranges::copy(numbers(*op.rest), numbers(op.output).begin());
  const Vectors out = rows(op.output);
  for (const Supplied& run : batch_->supplied) {
    if (run.port != op.port) continue;
    const Vector first = out[run.first_row];
    std::visit(
        [&](const auto* given) { std::copy_n(given, run.count * first.size(), first.data()); },
        run.rows);
  }
}

void ReferenceExecutor::run(const op::Norm& op) {
  const std::vector<float> gain = unpack(weight(op.norm.gain));
  const Vector in = numbers(op.input);
  const Vector out = numbers(op.output);
  for (size_t first = 0; first < in.size(); first += gain.size()) {
    const Vector x = in.subspan(first, gain.size());
    const float rms =
        std::sqrt(reference::dot(x, x) / static_cast<float>(x.size()) + op.norm.epsilon);
    for (size_t i = 0; i < x.size(); ++i) out[first + i] = gain[i] * x[i] / rms;
  }
}

void ReferenceExecutor::run(const op::Affine& op) {
  const std::vector<float> gain = unpack(weight(op.gain));
  const std::vector<float> bias =
      op.bias ? unpack(weight(*op.bias)) : std::vector(gain.size(), 0.0F);
  const auto size = static_cast<double>(gain.size());
  const Vector out = numbers(op.output);
  std::ranges::copy(numbers(op.input), out.begin());
  for (size_t first = 0; first < out.size(); first += gain.size()) {
    const Vector x = out.subspan(first, gain.size());
    if (op.epsilon) {
      const auto mean = static_cast<float>(std::accumulate(x.begin(), x.end(), 0.0) / size);
      for (float& number : x) number -= mean;
      const auto deviation =
          static_cast<float>(std::sqrt(reference::dot(x, x) / size + *op.epsilon));
      for (float& number : x) number /= deviation;
    }
    for (size_t i = 0; i < x.size(); ++i) x[i] = gain[i] * x[i] + bias[i];
  }
}

void ReferenceExecutor::run(const op::Rotate& op) {
  const std::vector<float> frequencies = unpack(weight(op.rope.frequencies));
  const auto half = static_cast<int>(frequencies.size());
  const auto& ends = op.rope.axis_ends;
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < in.size(); ++row) {
    const int token = token_of(op.output, row);
    for (int pair = 0; pair < half; ++pair) {
      const int place =
          ends ? batch_->coordinates[token][(pair >= (*ends)[0]) + (pair >= (*ends)[1])]
               : positions()[token];
      const float angle = static_cast<float>(place) * frequencies[pair];
      const float cos = op.rope.magnitude * std::cos(angle);
      const float sin = op.rope.magnitude * std::sin(angle);
      for (int i = pair; i < std::ssize(in[row]); i += 2 * half) {
        out[row][i] = in[row][i] * cos - in[row][i + half] * sin;
        out[row][i + half] = in[row][i + half] * cos + in[row][i] * sin;
      }
    }
  }
}

void ReferenceExecutor::run(const op::Activate& op) {
  const Vectors gate = rows(op.gate);
  const Vectors up = rows(op.up);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    for (size_t i = 0; i < out[row].size(); ++i)
      out[row][i] = reference::activate(op.activation, gate[row][i], up[row][op.up_column + i]);
  }
}

void ReferenceExecutor::run(const op::Apply& op) {
  std::ranges::transform(numbers(op.input), numbers(op.output).begin(),
                         [&](float x) { return evaluate(op.function, x); });
}

void ReferenceExecutor::run(const op::Clamp& op) {
  std::ranges::transform(numbers(op.input), numbers(op.output).begin(),
                         [&](float x) { return std::clamp(x, op.bounds.low, op.bounds.high); });
}

void ReferenceExecutor::run(const op::Scale& op) {
  std::ranges::transform(numbers(op.input), numbers(op.output).begin(), [&](float x) {
    return op.cap ? *op.cap * std::tanh(op.factor * x / *op.cap) : op.factor * x;
  });
}

void ReferenceExecutor::run(const op::Multiply& op) {
  std::ranges::transform(numbers(op.left), numbers(op.right), numbers(op.output).begin(),
                         std::multiplies());
}

void ReferenceExecutor::run(const op::Modulate& op) {
  const auto [source, column, form] = op.modulation;
  const Vector values = numbers(source).subspan(column);
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    for (size_t i = 0; i < out[row].size(); ++i)
      out[row][i] =
          in[row][i] * (form == Modulation::Form::tanh ? std::tanh(values[i]) : 1 + values[i]);
  }
}

void ReferenceExecutor::run(const op::Add& op) {
  std::ranges::transform(numbers(op.left), numbers(op.right), numbers(op.output).begin(),
                         std::plus());
}

void ReferenceExecutor::run(const op::Narrow& op) {
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row)
    std::ranges::copy(in[batch_->wanted[row]], out[row].begin());
}

void ReferenceExecutor::run(const op::Pool& op) {
  const Vectors in = rows(op.input);
  const Vectors out = rows(op.output);
  for (size_t row = 0; row < out.size(); ++row) {
    const int start = batch_->pool_starts[row];
    const std::span pooled(in.begin() + start, in.begin() + batch_->wanted[row] + 1);
    auto result = out[row].begin();
    for (const Pooling pooling : op.poolings) {
      for (size_t column = 0; column < in[0].size(); ++column)
        *result++ = pool_column(pooling, pooled, column, positions()[start]);
    }
  }
}

}  // namespace quern
