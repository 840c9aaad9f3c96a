#include "engine/generator.h"

#include <utility>

#include "base/error.h"

namespace quern {

Generator::Generator(Model& model)
    : media_encoder_(model.media_encoder()),
      program_(model.program()),
      executor_(model.load()),
      scheduler_(model.plan()) {}

Generator::~Generator() {
  try {
    for (int step = 0; step < submitted_; ++step) executor_.collect();
  } catch (const Error&) {
    return;  // nobody wants these steps, and a failed device tells its next user so
  }
}

RequestId Generator::add(Request request) {
  scheduler_.check(request);
  media_encoder_.encode(request.media);
  return scheduler_.add(std::move(request));
}

std::span<const Event> Generator::step() {
  while (submitted_ < executor_.depth()) {
    const Batch* batch = scheduler_.next_step();
    if (batch == nullptr) break;
    last_plan_ = program_.plan_for(*batch);
    executor_.submit(last_plan_, *batch);
    ++submitted_;
  }
  if (submitted_ == 0) return {};
  --submitted_;
  const std::span<const int32_t> drawn = executor_.collect();
  return scheduler_.complete(drawn, executor_.odds());
}

std::vector<float> Generator::logits(const Event& event) {
  const int64_t width = program_.graph.values[program_.graph.output].width;
  std::vector<float> rows((*event.logits_row + 1) * width);
  executor_.read(last_plan_, program_.plans[last_plan_].output, rows);
  return {rows.end() - width, rows.end()};
}

std::vector<KernelTime> Generator::profile_step() {
  const Batch* batch = scheduler_.next_step();
  if (batch == nullptr) return {};
  std::vector<KernelTime> times = executor_.profile(program_.plan_for(*batch), *batch);
  const int vocabulary = program_.graph.values[program_.graph.output].width;
  std::vector<int32_t> drawn;
  drawn.reserve(batch->draws.size());
  for (const Draw& draw : batch->draws)
    drawn.push_back(static_cast<int32_t>(draw.key % vocabulary));
  scheduler_.complete(drawn, executor_.odds());
  return times;
}

}  // namespace quern
