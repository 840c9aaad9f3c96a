#include "backends/cpu/executor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/convolution.h"

namespace quern::cpu {

CpuExecutor::CpuExecutor(const Setup& setup, const Progress& progress)
    : HostExecutor(setup.program),
      setup_(setup),
      weights_(setup_, progress),
      pool_(setup.threads),
      projector_(setup_, weights_, pool_),
      mixer_(setup_, projector_, pool_),
      attender_(setup_, weights_, pool_),
      filter_(setup_, weights_, pool_),
      normalizer_(setup_, weights_, pool_),
      factors_(
          setup.largest<op::Modulate>([&](const op::Modulate& op) { return width(op.output); })) {
  for (const Plan& plan : setup.program.plans) {
    for (const Op& op : plan.ops) {
      if (const auto* linear = std::get_if<op::Linear>(&op))
        outputs_.reserve(linear->outputs.size());
      if (const auto* rotate = std::get_if<op::Rotate>(&op)) {
        const Rope& rope = rotate->rope;
        Turns& turns = turns_[{rope.frequencies, rope.axis_ends}];
        turns.places.resize(
            std::max<int64_t>(std::ssize(turns.places), setup.most_rows(rotate->output)));
        turns.values.resize(turns.places.size() * 2 * columns(rope.frequencies));
      }
    }
  }
}

Footprint CpuExecutor::footprint(const Setup& setup) {
  return {.weights = Weights::bytes(setup),
          .cache = Attender::cache_bytes(setup),
          .working = setup.program.arena_bytes() + Projector::bytes(setup) +
                     ExpertMixer::bytes(setup) + Attender::scratch_bytes(setup) +
                     PictureFilter::bytes(setup) + GroupNormalizer::bytes(setup)};
}

void CpuExecutor::compute(int plan, int op, const Batch& batch) {
  plan_ = plan;
  op_ = op;
  batch_ = &batch;
  std::visit([this](const auto& typed) { run(typed); }, program().plans[plan].ops[op]);
}

void CpuExecutor::run(const op::Embed& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    const int token = token_of(op.output, i);
    unpack_row(setup_.graph().weights[op.table], 0,
               op.axis ? batch_->coordinates[token][*op.axis] : tokens()[token],
               std::span(row(op.output, i), width(op.output)));
  });
}

void CpuExecutor::run(const op::Supply& op) {
  const int64_t size = width(op.output);
  pool_.run(rows(op.output), [&](int i, int) {
    float* out = row(op.output, i);
    if (const Supplied* supplied = batch_->supplied_at(op.port, i)) {
      const int64_t start = (i - supplied->first_row) * size;
      std::visit([&](const auto* given) { std::copy_n(given + start, size, out); }, supplied->rows);
    } else if (op.rest) {
      std::copy_n(row(op.rest, i), size, out);
    } else {
      std::fill_n(out, size, 0.0F);
    }
  });
}

void CpuExecutor::run(const op::Norm& op) {
  const int size = columns(op.norm.gain);
  const Normalization norm = weights_.normalization(op.norm);
  pool_.run(rows(op.output), [&](int i, int) {
    for (int first = 0; first < width(op.output); first += size) {
      setup_.kernels.normalize(row(op.input, i) + first, size, norm, row(op.output, i) + first);
    }
  });
}

void CpuExecutor::run(const op::Affine& op) {
  const int size = columns(op.gain);
  pool_.run(rows(op.output), [&](int i, int) {
    for (int first = 0; first < width(op.output); first += size) {
      const float* in = row(op.input, i) + first;
      float* out = row(op.output, i) + first;
      if (op.epsilon) setup_.kernels.standardize(std::exchange(in, out), size, *op.epsilon, out);
      setup_.kernels.add_product(weights_.floats(op.bias), weights_.floats(op.gain), in, size, out);
    }
  });
}

void CpuExecutor::run(const op::Rotate& op) {
  const int size = 2 * columns(op.rope.frequencies);
  Turns& turns = turns_.at({op.rope.frequencies, op.rope.axis_ends});
  pool_.run(rows(op.output), [&](int i, int) {
    const float* own = turn(op, turns, i);
    for (int first = 0; first < width(op.output); first += size) {
      setup_.kernels.rotate(row(op.input, i) + first, size, own, op.rope.magnitude,
                            row(op.output, i) + first);
    }
  });
}

const float* CpuExecutor::turn(const op::Rotate& op, Turns& turns, int index) {
  const int half = columns(op.rope.frequencies);
  const int token = token_of(op.output, index);
  const Coordinates place =
      op.rope.axis_ends ? batch_->coordinates[token] : Coordinates{positions()[token]};
  float* values = &turns.values[int64_t{index} * 2 * half];
  if (std::exchange(turns.places[index], place) == place) return values;
  const float* frequencies = weights_.floats(op.rope.frequencies);
  const std::array ends = op.rope.axis_ends.value_or(std::array{half, half});
  for (int pair = 0; pair < half; ++pair) {
    const auto axis = std::ranges::upper_bound(ends, pair) - ends.begin();
    const float angle = static_cast<float>(place[axis]) * frequencies[pair];
    values[pair] = std::cos(angle);
    values[half + pair] = std::sin(angle);
  }
  return values;
}

void CpuExecutor::run(const op::Activate& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.activate(row(op.gate, i), row(op.up, i) + op.up_column, width(op.output),
                            op.activation, row(op.output, i));
  });
}

void CpuExecutor::run(const op::Apply& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.apply(row(op.input, i), width(op.output), op.function, row(op.output, i));
  });
}

void CpuExecutor::run(const op::Clamp& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.clamp(row(op.input, i), width(op.output), op.bounds, row(op.output, i));
  });
}

void CpuExecutor::run(const op::Scale& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    if (op.cap) {
      setup_.kernels.soft_cap(row(op.input, i), op.factor, *op.cap, width(op.output),
                              row(op.output, i));
    } else {
      setup_.kernels.add_scaled(nullptr, op.factor, row(op.input, i), width(op.output),
                                row(op.output, i));
    }
  });
}

void CpuExecutor::run(const op::Multiply& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.add_product(nullptr, row(op.left, i), row(op.right, i), width(op.output),
                               row(op.output, i));
  });
}

void CpuExecutor::run(const op::Modulate& op) {
  const int size = width(op.output);
  const float* source = row(op.modulation.source) + op.modulation.column;
  const bool is_tanh = op.modulation.form == Modulation::Form::tanh;
  std::transform(source, source + size, factors_.begin(),
                 [&](float value) { return is_tanh ? std::tanh(value) : 1 + value; });
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.add_product(nullptr, row(op.input, i), factors_.data(), size, row(op.output, i));
  });
}

void CpuExecutor::run(const op::Add& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.add_scaled(row(op.left, i), 1, row(op.right, i), width(op.output),
                              row(op.output, i));
  });
}

void CpuExecutor::run(const op::Linear& op) {
  outputs_.clear();
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    outputs_.push_back({op.projections[i], row(op.outputs[i]), row(op.residual)});
  }
  if (op.activation) {
    outputs_[0].up = op.projections[1];
    outputs_[0].activation = *op.activation;
  }
  const Projector::Group all{.count = rows(op.input)};
  projector_.run({&all, 1}, {.rows = row(op.input), .norm = op.norm}, outputs_);
}

void CpuExecutor::run(const op::Convolve& op) {
  const Convolution convolution(setup_.kernels, op.kernel, weights_.floats(op.weight),
                                width(op.input), width(op.output));
  pool_.run(rows(op.output), [&](int i, int) {
    const Span& span = batch_->spans[batch_->span_of(i)];
    convolution.run(row(op.input, span.first_row), span.count, i - span.first_row,
                    row(op.output, i));
  });
}

void CpuExecutor::run(const op::Filter& op) {
  filter_.run(op, {row(op.input), row(op.residual), row(op.output)});
}

void CpuExecutor::run(const op::Enlarge& op) {
  enlarge(op.raster, op.channels, row(op.input), row(op.output), pool_);
}

void CpuExecutor::run(const op::GroupNorm& op) {
  normalizer_.run(op, row(op.input), row(op.output));
}

void CpuExecutor::run(const op::Attention& op) {
  attender_.run(op, *batch_, {row(op.query), row(op.key), row(op.value), row(op.output)});
}

void CpuExecutor::run(const op::Experts& op) {
  mixer_.run(op, {rows(op.output), row(op.input), row(op.scores), row(op.residual), row(op.output),
                  weights_.floats(op.scales)});
}

void CpuExecutor::run(const op::Narrow& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    std::copy_n(row(op.input, batch_->wanted[i]), width(op.output), row(op.output, i));
  });
}

void CpuExecutor::run(const op::Pool& op) {
  const auto ways = static_cast<int>(op.poolings.size());
  pool_.run(rows(op.output) * ways, [&](int task, int) {
    const int i = task / ways;
    reduce(op.input, batch_->pool_starts[i], batch_->wanted[i], op.poolings[task % ways],
           row(op.output, i) + task % ways * width(op.input));
  });
}

void CpuExecutor::reduce(ValueId input, int first, int last, Pooling pooling, float* out) {
  const Kernels& kernels = setup_.kernels;
  const int size = width(input);
  if (pooling == Pooling::first || pooling == Pooling::last || pooling == Pooling::max) {
    std::copy_n(row(input, pooling == Pooling::last ? last : first), size, out);
    if (pooling != Pooling::max) return;
    for (int i = first + 1; i <= last; ++i) kernels.keep_larger(row(input, i), size, out);
    return;
  }
  double total = 0;
  for (int i = first; i <= last; ++i) {
    const auto weight =
        static_cast<float>(pooling == Pooling::weighted_mean ? positions()[i] + 1 : 1);
    kernels.add_scaled(i == first ? nullptr : out, weight, row(input, i), size, out);
    total += weight;
  }
  const double divisor = pooling == Pooling::root_mean ? std::sqrt(total) : total;
  kernels.add_scaled(nullptr, static_cast<float>(1 / divisor), out, size, out);
}

}  // namespace quern::cpu
