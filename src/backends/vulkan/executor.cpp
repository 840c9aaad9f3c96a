#include "backends/vulkan/executor.h"

#include <algorithm>
#include <array>

#include "backends/gpu/slot_rows.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/flight.h"
#include "backends/vulkan/layout.h"
#include "backends/vulkan/replay.h"
#include "base/error.h"

namespace quern::vulkan {
namespace {

// Records a plan when it is first run, and replays it from then on. The copies before it and the
// sampler's dispatches after it change from step to step.
class VulkanExecutor final : public Executor {
 public:
  VulkanExecutor(Context& context, const Program& program, const Device& device, int threads,
                 const Progress& progress)
      : context_(context),
        program_(program),
        threads_(threads),
        heaps_(allocate_program(context, program, device)),
        layout_(program, device, heaps_),
        transfer_(context, device),
        flights_{{{context, program, layout_.workspace}, {context, program, layout_.workspace}}},
        replays_(program.plans.size()) {
    layout_.weights.upload(context, threads, progress);
  }

  int depth() const override { return kDepth; }

  void submit(int plan, const Batch& batch) override {
    if (replays_[plan].empty()) replays_[plan] = record(context_, whole(plan), threads_);
    start(plan, batch, replays_[plan], nullptr);
  }

  std::span<const int32_t> collect() override {
    const Flight& flight = flights_[finished_++ % kDepth];
    flight.wait();
    tokens_.assign(flight.tokens().begin(), flight.tokens().end());
    odds_ = flight.odds();
    return tokens_;
  }

  std::span<const Odds> odds() const override { return odds_; }

  void read(int plan, ValueId value, std::span<float> rows) override {
    const Slot& slot = program_.plans[plan].slots[value];
    read_slot(slot, rows, narrow_, [&](void* host, int64_t bytes) {
      transfer_.fetch(host, layout_.workspace.arena + slot.offset, bytes);
    });
  }

  void write(int plan, ValueId value, std::span<const float> rows) override {
    const Slot& slot = program_.plans[plan].slots[value];
    write_slot(slot, rows, narrow_, [&](const void* host, int64_t bytes) {
      transfer_.send(layout_.workspace.arena + slot.offset, host, bytes);
    });
  }

  void run_op(int plan, int op, const Batch& batch) override {
    Recording one = whole(plan);
    one.first_op = op;
    one.end_op = op + 1;
    const Replay replay = record(context_, one, threads_);
    queued_ = {&flight().send(plan, batch)};
    play(plan, batch, replay);
    flush();
    replay.back().commands->wait();
  }

  // Each dispatch is charged with the time from the end of the one before to its own.
  std::vector<KernelTime> profile(int plan, const Batch& batch) override {
    const std::vector<Task>& tasks = layout_.schedules[plan].tasks;
    const Timestamps stamps(context_, tasks.size() + 2);
    Recording stamped = whole(plan);
    stamped.stamps = &stamps;
    const Replay replay = record(context_, stamped, threads_);
    start(plan, batch, replay, &stamps);
    collect();

    const std::vector<double> seconds = stamps.intervals();
    std::vector<KernelTime> times;
    times.reserve(seconds.size());
    for (const Task& task : tasks)
      times.push_back({task.name, seconds[times.size()], task.cost ? task.cost(batch) : Cost{}});
    times.push_back({"sample", seconds.back()});
    return times;
  }

  // Nothing large is freed once a program is loaded.
  int64_t peak_bytes() const override { return context_.budget().used; }

 private:
  static constexpr int kDepth = 2;

  Flight& flight() { return flights_[started_ % kDepth]; }

  Recording whole(int plan) const {
    const Plan& ops = program_.plans[plan];
    return {program_, ops, layout_.schedules[plan], 0, static_cast<int>(ops.ops.size())};
  }

  void start(int plan, const Batch& batch, const Replay& replay, const Timestamps* stamps) {
    if (started_ - finished_ == kDepth)
      fail(Fault::internal, "more than {} steps are in flight", kDepth);
    Commands& opening = flight().send(plan, batch);
    Commands& closing = flight().draw(plan, batch);
    if (stamps != nullptr) {
      stamps->mark(opening, 0);
      stamps->mark(closing, layout_.schedules[plan].tasks.size() + 1);
    }
    queued_ = {&opening};
    play(plan, batch, replay);
    queued_.push_back(&closing);
    flush();
    ++started_;
  }

  // Leaves the last leg queued. The device runs each while the host prepares for the next.
  void play(int plan, const Batch& batch, const Replay& replay) {
    for (const Leg& leg : replay) {
      if (&leg != &replay.front() || leg.hands_off) flush();
      if (leg.hands_off) hand_off(plan, leg.first_op, batch);
      if (leg.visit) layout_.weights.bring(context_, threads_, *leg.visit);
      if (leg.needs_mapped_rows) {
        const Flight& previous = flights_[(started_ + kDepth - 1) % kDepth];
        queued_.push_back(&flight().send_mapped_rows(plan, batch, previous, threads_));
      }
      queued_.push_back(leg.commands.get());
    }
  }

  void flush() {
    Commands::submit_all(queued_);
    queued_.clear();
  }

  Context& context_;
  const Program& program_;
  int threads_;
  Heaps heaps_;
  Layout layout_;
  Transfer transfer_;
  std::vector<uint16_t> narrow_;  // rows on their way to or from bf16
  std::array<Flight, kDepth> flights_;
  std::vector<Replay> replays_;  // for each plan
  std::vector<Commands*> queued_;
  uint64_t started_ = 0;
  uint64_t finished_ = 0;
  std::vector<int32_t> tokens_;
  std::span<const Odds> odds_;
};

}  // namespace

std::unique_ptr<Executor> load_program(Context& context, const Program& program,
                                       const Device& device, int threads,
                                       const Progress& progress) {
  return std::make_unique<VulkanExecutor>(context, program, device, threads, progress);
}

}  // namespace quern::vulkan
