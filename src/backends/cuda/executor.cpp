#include "backends/cuda/executor.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/kernels/probes.h"
#include "backends/cuda/schedule.h"
#include "backends/gpu/slot_rows.h"
#include "backends/gpu/step_input.h"
#include "base/error.h"

namespace quern::cuda {

namespace {

template <typename T>
PinnedMemory pinned_for(int64_t count) {
  return allocate_pinned(count * int64_t{sizeof(T)});
}

struct Sizes {
  Footprint footprint;
  int64_t room = 0;  // for visits, which is part of the working space
};

Sizes measure(const Program& program, const Device& device, const BackendOptions& options) {
  Carver memory;
  const Workspace workspace(program, device, memory);
  WeightStore weights(program.graph, options.keep_f32, nullptr, program.visits);
  int64_t scratch = 0;
  for (const Plan& plan : program.plans)
    scratch = std::max(scratch, schedule(program, plan, device, workspace, weights).scratch_bytes);
  const int64_t working = memory.used() - workspace.cache_bytes + scratch + weights.room_bytes();
  return {{weights.bytes(), workspace.cache_bytes, working}, weights.room_bytes()};
}

// Replays what was recorded for each plan. The sampler's kernels follow it, since which of them
// are needed changes from step to step.
class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const Program& program, const Device& device, const BackendOptions& options,
              const Progress& progress)
      : program_(program),
        threads_(options.threads),
        sizes_(measure(program, device, options)),
        stream_(create_stream()),
        side_stream_(create_stream()),
        rows_sent_(create_event(cudaEventDisableTiming)),
        room_free_(create_event(cudaEventDisableTiming)),
        launch_{device, stream_.get()},
        weight_memory_(allocate_device(sizes_.footprint.weights)),
        room_(allocate_device(sizes_.room)),
        work_memory_(
            allocate_device(sizes_.footprint.cache + sizes_.footprint.working - sizes_.room)),
        carver_(work_memory_.get()),
        workspace_(program, device, carver_) {
    check(cudaMemsetAsync(work_memory_.get(), 0, workspace_.zeroed_bytes, launch_.stream),
          "clear memory");
    WeightStore weights(program.graph, options.keep_f32, weight_memory_.get(), program.visits,
                        room_.get());
    for (const Plan& plan : program.plans)
      schedules_.push_back(schedule(program, plan, device, workspace_, weights));
    weights.upload(device, options.threads, progress);
    prepare_visits(weights);
    for (const Schedule& each : schedules_) replays_.push_back(record_schedule(each, nullptr));
    const int64_t draws = program.most_rows(Rows::wanted);
    for (Flight& flight : flights_) {
      flight = {.step = allocate_pinned(step_capacity(program)),
                .adjustments = pinned_for<Adjustment>(program.capacity.adjustments),
                .masks = pinned_for<uint32_t>(most_mask_words(program)),
                .tokens = pinned_for<int32_t>(draws),
                .odds = pinned_for<Odds>(draws),
                .done = create_event(cudaEventDisableTiming)};
      for (const Plan& plan : program.plans)
        flight.inputs.emplace_back(flight.step.get(), program, plan);
    }
    collected_.reserve(draws);
  }

  ~GpuExecutor() override { cudaStreamSynchronize(launch_.stream); }

  int depth() const override { return kDepth; }

  void submit(int plan, const Batch& batch) override {
    start(plan, batch, replays_[plan], launch_);
  }

  std::span<const int32_t> collect() override {
    const Flight& flight = flights_[finished_++ % kDepth];
    check(cudaEventSynchronize(flight.done.get()), "run a step");
    const auto* tokens = reinterpret_cast<const int32_t*>(flight.tokens.get());
    collected_.assign(tokens, tokens + flight.draws);
    odds_ = {reinterpret_cast<const Odds*>(flight.odds.get()), flight.draws};
    return collected_;
  }

  std::span<const Odds> odds() const override { return odds_; }

  void read(int plan, ValueId value, std::span<float> rows) override {
    const Slot& slot = program_.plans[plan].slots[value];
    read_slot(slot, rows, narrow_, [&](void* host, int64_t bytes) {
      copy_now(host, workspace_.arena + slot.offset, bytes);
    });
  }

  void write(int plan, ValueId value, std::span<const float> rows) override {
    const Slot& slot = program_.plans[plan].slots[value];
    write_slot(slot, rows, narrow_, [&](const void* host, int64_t bytes) {
      send_now(workspace_.arena + slot.offset, host, bytes);
    });
  }

  void run_op(int plan, int op, const Batch& batch) override {
    send(plan, batch, flights_[0]);
    const Op& typed = program_.plans[plan].ops[op];
    if (std::holds_alternative<op::Embed>(typed)) send_mapped_rows(plan, batch, flights_[0]);
    if (std::holds_alternative<op::Handoff>(typed)) hand_off(plan, op, batch);
    if (const auto visit = program_.visit_of(typed)) bring(*visit);
    for (const Kernel& kernel : schedules_[plan].kernels) {
      if (kernel.op == op) kernel.launch(launch_);
    }
    finish(launch_.stream);
  }

  // Events between kernels would keep them from overlapping. Instead each kernel notes when its
  // inputs were ready, and is charged with the time until the next one's were.
  std::vector<KernelTime> profile(int plan, const Batch& batch) override {
    const std::vector<Kernel>& kernels = schedules_[plan].kernels;
    std::vector<uint64_t> nanoseconds(kernels.size() + 2);
    const size_t bytes = nanoseconds.size() * sizeof(uint64_t);
    const DeviceMemory memory = allocate_device(static_cast<int64_t>(bytes));
    auto* stamps = reinterpret_cast<uint64_t*>(memory.get());
    const Replay replay = record_schedule(schedules_[plan], stamps);
    start(plan, batch, replay, stamped(stamps + kernels.size()));
    if (batch.draws.empty()) mark(stamped(stamps + kernels.size()));
    mark(stamped(stamps + kernels.size() + 1));
    collect();
    copy_now(nanoseconds.data(), stamps, bytes);

    const auto seconds = [&](size_t index) {
      return static_cast<double>(nanoseconds[index + 1] - nanoseconds[index]) * 1e-9;
    };
    std::vector<KernelTime> times;
    times.reserve(kernels.size() + 1);
    for (const Kernel& kernel : kernels)
      times.push_back(
          {kernel.name, seconds(times.size()), kernel.cost ? kernel.cost(batch) : Cost{}});
    times.push_back({"sample", seconds(kernels.size())});
    return times;
  }

  // The runtime tells only what the whole card holds, which it keeps once the program is loaded.
  int64_t peak_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report its memory");
    return static_cast<int64_t>(total - free);
  }

 private:
  static constexpr int kDepth = 2;
  using Replay = std::vector<Recording>;  // before each cut, and after the last

  // The host's side of one step in flight.
  struct Flight {
    PinnedMemory step;
    PinnedMemory adjustments;
    PinnedMemory masks;
    PinnedMemory tokens;
    PinnedMemory odds;
    Event done;
    std::vector<StepInput> inputs;  // in `step`, for each plan
    size_t draws = 0;
  };

  Launch stamped(uint64_t* stamp) const { return {launch_.device, launch_.stream, stamp}; }

  Replay record_schedule(const Schedule& schedule, uint64_t* stamps) const {
    const auto piece = [&](size_t first, size_t end) -> Recording {
      if (first == end) return {};
      Recording recording = record(launch_.stream, [&] {
        for (size_t index = first; index < end; ++index)
          schedule.kernels[index].launch(stamped(stamps == nullptr ? nullptr : stamps + index));
      });
      check(cudaGraphUpload(recording.get(), launch_.stream), "record a step");
      return recording;
    };
    Replay replay;
    size_t first = 0;
    for (const Cut& cut : schedule.cuts)
      replay.push_back(piece(std::exchange(first, cut.kernel), cut.kernel));
    replay.push_back(piece(first, schedule.kernels.size()));
    return replay;
  }

  void prepare_visits(const WeightStore& weights) {
    std::vector<Chunk> all;
    for (int visit = 0; visit < std::ssize(program_.visits); ++visit) {
      const std::vector<Chunk>& chunks = visits_.emplace_back(weights.chunks(visit));
      all.insert(all.end(), chunks.begin(), chunks.end());
    }
    if (!all.empty()) uploader_ = std::make_unique<Uploader>(launch_.device, threads_, all);
  }

  // The GPU goes on with the kernels since the last visit meanwhile.
  void bring(int visit) const {
    check(cudaEventSynchronize(room_free_.get()), "run a step");
    uploader_->send(visits_[visit]);
  }

  void serve(const Cut& cut, int plan, const Batch& batch, const Flight& flight) const {
    switch (cut.reason) {
      case Cut::mapped_rows: return send_mapped_rows(plan, batch, flight);
      case Cut::handoff: return hand_off(plan, cut.subject, batch);
      case Cut::arrival: return bring(cut.subject);
      case Cut::departure:
        return check(cudaEventRecord(room_free_.get(), launch_.stream), "run a step");
    }
  }

  void play(const Recording& piece) const {
    if (piece) check(cudaGraphLaunch(piece.get(), launch_.stream), "start a step");
  }

  void start(int plan, const Batch& batch, const Replay& replay, const Launch& sampling) {
    if (started_ - finished_ == kDepth)
      fail(Fault::internal, "more than {} steps are in flight", kDepth);
    Flight& flight = flights_[started_ % kDepth];
    send(plan, batch, flight);
    auto piece = replay.begin();
    for (const Cut& cut : schedules_[plan].cuts) {
      play(*piece++);
      serve(cut, plan, batch, flight);
    }
    play(*piece);
    flight.draws = batch.draws.size();
    if (flight.draws > 0) sample(sampling, sampler_params(plan, flight), batch.draws);
    check(cudaEventRecord(flight.done.get(), launch_.stream), "start a step");
    ++started_;
  }

  void mirror(cudaStream_t stream, const Flight& flight, std::span<const uint8_t> bytes) const {
    copy_bytes(stream, workspace_.step + (bytes.data() - flight.step.get()), bytes.data(),
               std::ssize(bytes));
  }

  void send_mapped_rows(int plan, const Batch& batch, const Flight& flight) const {
    const Flight& previous = flights_[(started_ + kDepth - 1) % kDepth];
    if (std::ranges::any_of(batch.tokens, [](int32_t entry) { return entry < 0; }))
      check(cudaEventSynchronize(previous.done.get()), "run a step");
    const auto* draws = reinterpret_cast<const int32_t*>(previous.tokens.get());
    check(cudaStreamWaitEvent(side_stream_.get(), previous.done.get()), "start a step");
    mirror(side_stream_.get(), flight,
           flight.inputs[plan].write_mapped_rows(batch, draws, threads_));
    check(cudaEventRecord(rows_sent_.get(), side_stream_.get()), "start a step");
    check(cudaStreamWaitEvent(launch_.stream, rows_sent_.get()), "start a step");
  }

  void send(int plan, const Batch& batch, const Flight& flight) const {
    mirror(launch_.stream, flight, flight.inputs[plan].write(batch));
    for (const Supplied& run : batch.supplied) {
      const Port& port = workspace_.ports[run.port];
      send_now(port.rows + run.first_row * port.row_bytes,
               std::visit([](const void* rows) { return rows; }, run.rows),
               run.count * port.row_bytes);
    }
    send_list(batch.adjustments, flight.adjustments, workspace_.adjustments);
    send_list(batch.masks, flight.masks, workspace_.masks);
  }

  template <typename T>
  void send_list(const std::vector<T>& list, const PinnedMemory& stage, T* to) const {
    if (list.empty()) return;
    std::ranges::copy(list, reinterpret_cast<T*>(stage.get()));
    copy_bytes(launch_.stream, to, stage.get(), std::ssize(list) * int64_t{sizeof(T)});
  }

  SamplerParams sampler_params(int index, const Flight& flight) const {
    const Plan& plan = program_.plans[index];
    return {.logits = reinterpret_cast<float*>(workspace_.arena + plan.slots[plan.output].offset),
            .vocabulary = program_.graph.values[plan.output].width,
            .draws = schedules_[index].step.draws,
            .adjustments = workspace_.adjustments,
            .masks = workspace_.masks,
            .states = workspace_.draw_states,
            .surveys = workspace_.surveys,
            .tokens = workspace_.drawn_tokens,
            .host_tokens = reinterpret_cast<int32_t*>(flight.tokens.get()),
            .host_odds = reinterpret_cast<Odds*>(flight.odds.get())};
  }

  void copy_now(void* to, const void* from, size_t bytes) const {
    copy_bytes(launch_.stream, to, from, static_cast<int64_t>(bytes));
    finish(launch_.stream);
  }

  // The driver has taken its own copy of memory that is not pinned by the time it returns.
  void send_now(void* to, const void* from, size_t bytes) const {
    copy_bytes(launch_.stream, to, from, static_cast<int64_t>(bytes));
  }

  const Program& program_;
  int threads_;
  Sizes sizes_;
  Stream stream_;
  Stream side_stream_;  // brings rows of mapped tables while the first kernels run
  Event rows_sent_;
  Event room_free_;
  Launch launch_;
  DeviceMemory weight_memory_;
  DeviceMemory room_;
  DeviceMemory work_memory_;
  Carver carver_;
  Workspace workspace_;
  std::vector<Schedule> schedules_;
  std::vector<Replay> replays_;
  std::vector<std::vector<Chunk>> visits_;
  std::unique_ptr<Uploader> uploader_;  // if there are any
  std::vector<uint16_t> narrow_;        // rows on their way to or from bf16
  std::array<Flight, kDepth> flights_;
  uint64_t started_ = 0;
  uint64_t finished_ = 0;
  std::vector<int32_t> collected_;
  std::span<const Odds> odds_;
};

}  // namespace

Footprint measure_program(const Program& program, const Device& device,
                          const BackendOptions& options) {
  return measure(program, device, options).footprint;
}

std::unique_ptr<Executor> load_program(const Program& program, const Device& device,
                                       const BackendOptions& options, const Progress& progress) {
  return std::make_unique<GpuExecutor>(program, device, options, progress);
}

}  // namespace quern::cuda
