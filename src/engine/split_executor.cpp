#include "engine/split_executor.h"

#include <algorithm>
#include <vector>

namespace quern {
namespace {

std::vector<int> handoffs_of(const Plan& plan) {
  std::vector<int> indices;
  for (int index = 0; index < std::ssize(plan.ops); ++index) {
    if (std::holds_alternative<op::Handoff>(plan.ops[index])) indices.push_back(index);
  }
  return indices;
}

/// One device's share of the work.
struct Side {
  Side(const Backend& backend, const Program& loaded, const Progress& progress)
      : program(loaded), executor(backend.load(loaded, progress)) {
    for (const Plan& plan : program.plans) handoffs.push_back(handoffs_of(plan));
  }

  const op::Handoff& handoff(int plan, int op) const {
    return std::get<op::Handoff>(program.plans[plan].ops[op]);
  }

  const Program& program;
  std::unique_ptr<Executor> executor;
  std::vector<std::vector<int>> handoffs;  // the ops that are, in each plan
};

class SplitExecutor final : public Executor {
 public:
  SplitExecutor(const Backend& backend, const Program& program, const Spill& spill,
                const Progress& progress)
      : gpu_(backend, program, progress), cpu_(*spill.backend, spill.program, progress) {
    gpu().hand_off_to([this](int plan, int op, const Batch& batch) { compute(plan, op, batch); });
    int64_t largest = 0;
    for (const Plan& plan : program.plans) {
      for (const int index : handoffs_of(plan)) {
        for (const auto& values : {inputs_of(plan.ops[index]), outputs_of(plan.ops[index])}) {
          for (const ValueId id : values) {
            const Value& value = program.graph.values[id];
            largest = std::max(largest, int64_t{plan.bucket.rows(value.rows)} * value.width);
          }
        }
      }
    }
    rows_.reserve(largest);
  }

  // The caller's thread does the CPU's part, so it cannot run ahead.
  int depth() const override { return 1; }
  void submit(int plan, const Batch& batch) override { gpu().submit(plan, batch); }
  std::span<const int32_t> collect() override { return gpu().collect(); }
  std::span<const Odds> odds() const override { return gpu().odds(); }
  void read(int plan, ValueId value, std::span<float> rows) override {
    gpu().read(plan, value, rows);
  }
  void write(int plan, ValueId value, std::span<const float> rows) override {
    gpu().write(plan, value, rows);
  }
  void run_op(int plan, int op, const Batch& batch) override { gpu().run_op(plan, op, batch); }
  std::vector<KernelTime> profile(int plan, const Batch& batch) override {
    return gpu().profile(plan, batch);
  }
  int64_t peak_bytes() const override { return gpu().peak_bytes(); }

 private:
  Executor& gpu() const { return *gpu_.executor; }

  void compute(int plan, int op, const Batch& batch) {
    const std::vector<int>& handoffs = gpu_.handoffs[plan];
    const auto rank = std::ranges::lower_bound(handoffs, op) - handoffs.begin();
    const int opening = cpu_.handoffs[plan][rank];
    const int closing = cpu_.handoffs[plan][rank + 1];
    // Values are paired by their places, since fusion may have renamed them on either side.
    const auto copy = [&](const Side& from, const std::vector<ValueId>& sources, const Side& to,
                          const std::vector<ValueId>& targets) {
      for (size_t place = 0; place < sources.size(); ++place) {
        const Value& value = from.program.graph.values[sources[place]];
        rows_.resize(static_cast<size_t>(batch.rows(value.rows)) * value.width);
        from.executor->read(plan, sources[place], rows_);
        to.executor->write(plan, targets[place], rows_);
      }
    };
    copy(gpu_, gpu_.handoff(plan, op).inputs, cpu_, cpu_.handoff(plan, opening).outputs);
    for (int own = opening + 1; own < closing; ++own) cpu_.executor->run_op(plan, own, batch);
    copy(cpu_, cpu_.handoff(plan, closing).inputs, gpu_, gpu_.handoff(plan, op).outputs);
  }

  Side gpu_;
  Side cpu_;
  std::vector<float> rows_;
};

}  // namespace

std::unique_ptr<Executor> load_split(const Backend& gpu, const Program& program, const Spill& spill,
                                     const Progress& progress) {
  if (spill.is_idle()) return gpu.load(program, progress);
  return std::make_unique<SplitExecutor>(gpu, program, spill, progress);
}

}  // namespace quern
