#include "backends/cpu/executor.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quern::cpu {

CpuExecutor::CpuExecutor(const Setup& setup, const Progress& progress)
    : HostExecutor(setup.program),
      setup_(setup),
      weights_(setup_, progress),
      pool_(setup.threads),
      projector_(setup_, weights_, pool_),
      mixer_(setup_, projector_, pool_),
      attender_(setup_, weights_, pool_) {
  for (const Plan& plan : setup.program.plans) {
    for (const Op& op : plan.ops) {
      if (const auto* linear = std::get_if<op::Linear>(&op))
        outputs_.reserve(linear->outputs.size());
      if (const auto* rotate = std::get_if<op::Rotate>(&op)) {
        Turns& turns = turns_[rotate->rope.frequencies];
        turns.positions.resize(setup.most_rows(rotate->input), -1);
        turns.values.resize(turns.positions.size() * 2 *
                            setup.graph().weights[rotate->rope.frequencies].columns);
      }
    }
  }
}

Footprint CpuExecutor::footprint(const Setup& setup) {
  return {.weights = Weights::bytes(setup),
          .cache = Attender::cache_bytes(setup),
          .working = setup.program.arena_bytes() + Projector::bytes(setup) +
                     ExpertMixer::bytes(setup) + Attender::scratch_bytes(setup)};
}

void CpuExecutor::compute(int plan, int op, const Batch& batch) {
  plan_ = plan;
  batch_ = &batch;
  std::visit([this](const auto& typed) { run(typed); }, program().plans[plan].ops[op]);
}

void CpuExecutor::run(const op::Embed& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    unpack_row(setup_.graph().weights[op.table], 0, tokens()[i],
               std::span(row(op.output, i), width(op.output)));
  });
}

void CpuExecutor::run(const op::Norm& op) {
  const auto size = static_cast<int>(setup_.graph().weights[op.norm.gain].columns);
  const Normalization norm = weights_.normalization(op.norm);
  pool_.run(rows(op.output), [&](int i, int) {
    for (int first = 0; first < width(op.output); first += size) {
      setup_.kernels.normalize(row(op.input, i) + first, size, norm, row(op.output, i) + first);
    }
  });
}

void CpuExecutor::run(const op::Rotate& op) {
  const float* frequencies = weights_.floats(op.rope.frequencies);
  const auto half = static_cast<int>(setup_.graph().weights[op.rope.frequencies].columns);
  Turns& turns = turns_.at(op.rope.frequencies);
  pool_.run(rows(op.output), [&](int i, int) {
    float* turn = &turns.values[i * 2 * half];
    const int position = positions()[i];
    if (std::exchange(turns.positions[i], position) != position) {
      for (int pair = 0; pair < half; ++pair) {
        const float angle = static_cast<float>(position) * frequencies[pair];
        turn[pair] = std::cos(angle);
        turn[half + pair] = std::sin(angle);
      }
    }
    for (int first = 0; first < width(op.output); first += 2 * half) {
      setup_.kernels.rotate(row(op.input, i) + first, 2 * half, turn, op.rope.magnitude,
                            row(op.output, i) + first);
    }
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

void CpuExecutor::run(const op::Activate& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.activate(row(op.gate, i), row(op.up, i), width(op.output), op.activation,
                            row(op.output, i));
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

void CpuExecutor::run(const op::Add& op) {
  pool_.run(rows(op.output), [&](int i, int) {
    setup_.kernels.add_scaled(row(op.left, i), 1, row(op.right, i), width(op.output),
                              row(op.output, i));
  });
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

}  // namespace quern::cpu
