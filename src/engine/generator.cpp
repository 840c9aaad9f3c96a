#include "engine/generator.h"

#include "base/error.h"

namespace quern {

Generator::Generator(Model& model)
    : program_(model.program()),
      executor_(model.load()),
      scheduler_(model.plan(), !model.workload().deterministic) {}

Generator::~Generator() {
  try {
    for (int step = 0; step < submitted_; ++step) executor_.collect();
  } catch (const Error&) {
    return;  // nobody wants these steps, and a failed device tells its next user so
  }
}

std::span<const Event> Generator::step() {
  while (submitted_ < executor_.depth()) {
    const Batch* batch = scheduler_.next_step();
    if (batch == nullptr) break;
    executor_.submit(program_.plan_for(*batch), *batch);
    ++submitted_;
  }
  if (submitted_ == 0) return {};
  --submitted_;
  return scheduler_.complete(executor_.collect());
}

}  // namespace quern
