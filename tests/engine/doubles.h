// A small network, and backends that stand in for a device.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/generator.h"
#include "engine/model.h"

namespace quern::testing {

constexpr int kVocabulary = 50;
constexpr int kTrainedContext = 1000;

/// A decoder with random weights and one layer for each of `windows`, given as `Window::behind`.
Network small_network(const std::vector<int>& windows);

/// Passes everything on. Doubles override what they change.
class ForwardingExecutor : public Executor {
 public:
  explicit ForwardingExecutor(std::unique_ptr<Executor> inner) : inner_(std::move(inner)) {}

  int depth() const override { return inner_->depth(); }
  void submit(int plan, const Batch& batch) override { inner_->submit(plan, batch); }
  std::span<const int32_t> collect() override { return inner_->collect(); }
  std::span<const Odds> odds() const override { return inner_->odds(); }
  void read(int plan, ValueId value, std::span<float> rows) override {
    inner_->read(plan, value, rows);
  }
  void write(int plan, ValueId value, std::span<const float> rows) override {
    inner_->write(plan, value, rows);
  }
  void run_op(int plan, int op, const Batch& batch) override { inner_->run_op(plan, op, batch); }
  std::vector<KernelTime> profile(int plan, const Batch& batch) override {
    return inner_->profile(plan, batch);
  }
  int64_t peak_bytes() const override { return inner_->peak_bytes(); }

 private:
  std::unique_ptr<Executor> inner_;
};

struct Disguise {
  std::string device = "reference";
  int step_tokens = 512;
  /// Takes the place of the device's executor, if set.
  std::function<std::unique_ptr<Executor>(const Program&, std::unique_ptr<Executor>)> wrap;
  std::optional<int64_t> memory;  // in place of what the device has available
  /// Makes it a GPU, which holds only the weights that its plans read and that do not visit.
  std::optional<int64_t> gpu_overhead;
  const int64_t* gpu_memory = nullptr;  // what is free at each moment; a load past it fails
};

std::unique_ptr<Backend> disguised_backend(Disguise disguise);

struct Outcome {
  std::vector<TokenId> tokens;
  std::optional<Finish> finish;
  int cached_tokens = 0;
  std::vector<std::pair<TokenId, float>> odds;  // every entry of every event's, in order

  void take(const Event& event);
};

/// Adds the requests at once and runs until all have finished.
std::vector<Outcome> run_all(Generator& generator, const std::vector<Request>& requests);

}  // namespace quern::testing
