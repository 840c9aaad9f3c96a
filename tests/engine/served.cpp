#include "engine/served.h"

#include <thread>

#include "engine/doubles.h"
#include "support/files.h"

namespace quern::testing {
namespace {

class GatedExecutor final : public ForwardingExecutor {
 public:
  GatedExecutor(std::unique_ptr<Executor> inner, const Program& program, Gate& gate)
      : ForwardingExecutor(std::move(inner)), program_(program), gate_(gate) {}

  void submit(int plan, const Batch& batch) override {
    gate_.pass({program_.graph.whole_sequences, static_cast<int>(batch.spans.size()),
                batch.rows(Rows::tokens)});
    ForwardingExecutor::submit(plan, batch);
  }

  std::span<const int32_t> collect() override {
    const std::span<const int32_t> drawn = ForwardingExecutor::collect();
    drawn_.assign(drawn.begin(), drawn.end());
    if (!drawn_.empty() && gate_.spoil_a_draw.exchange(false)) drawn_.front() = kNoToken;
    return drawn_;
  }

 private:
  const Program& program_;
  Gate& gate_;
  std::vector<int32_t> drawn_;
};

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

void Gate::hold_after(int steps) {
  const std::lock_guard lock(mutex_);
  allowed_ = steps;
  if (steps != 0) holding_ = false;
  changed_.notify_all();
}

void Gate::wait_until_holding() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kPatience, [&] { return holding_; })) {
    fail(Fault::internal, "no step came to the gate");
  }
}

std::vector<Gate::Step> Gate::steps() {
  const std::lock_guard lock(mutex_);
  return steps_;
}

void Gate::pass(const Step& step) {
  {
    std::unique_lock lock(mutex_);
    steps_.push_back(step);
    holding_ = allowed_ == 0;
    changed_.notify_all();
    changed_.wait(lock, [&] { return allowed_ != 0; });
    if (allowed_ > 0) --allowed_;
  }
  std::this_thread::sleep_for(delay.load());
  if (broken) fail(Fault::device, "the device is on fire");
}

Served::Served(const std::vector<ModelSource>& models, ServiceOptions options) {
  for (const ModelSource& model : models) gates_[model.name];
  options.open_backend = [this](const ModelSource& model) {
    const auto wrap = [&gate = gate(model)](const Program& program,
                                            std::unique_ptr<Executor> inner) {
      return std::make_unique<GatedExecutor>(std::move(inner), program, gate);
    };
    return disguised_backend({.step_tokens = 64, .wrap = wrap});
  };
  service_.emplace(models, std::move(options)).wait_until_loaded();
}

Served::~Served() {
  for (auto& [name, gate] : gates_) gate.open();
}

ModelStatistics Served::statistics(const ModelSource& model) const {
  return service_->model(model.name).statistics;
}

GenerationRequest continuing(std::string text, int tokens, uint64_t seed) {
  return {.prompts = {std::move(text)},
          .max_tokens = tokens,
          .sampling = {.overrides = {.temperature = 3}, .seed = seed},
          .ignore_stop_tokens = true};
}

Chat asking(const std::string& text, const std::string& file) {
  Chat chat{{{{"user", text}}}};
  if (file.empty()) return chat;
  const Medium medium = file.ends_with(".wav") ? Medium::audio : Medium::image;
  chat.conversation.messages.front().attach(medium);
  chat.media.push_back({medium, MediaSource(file, read_file(kPicturesAndSounds / file))});
  return chat;
}

EmbeddingRequest embedding(int inputs, const std::string& text) {
  return {.inputs = std::vector<EmbeddingRequest::Input>(inputs, text)};
}

PaintingRequest painting(int steps) {
  return {.prompt = "a mill", .size = PictureSize{64, 64}, .steps = steps, .seed = 7};
}

}  // namespace quern::testing
