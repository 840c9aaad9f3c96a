#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/progress.h"
#include "engine/media_encoder.h"
#include "engine/memory_plan.h"
#include "graph/backend.h"
#include "models/registry.h"

namespace quern {

/// A network with a memory plan for one device. Everything that can be refused is refused by the
/// constructor or can be checked against it, and only `load` reads weights.
class Model {
 public:
  /// Takes a line for the user, from `load`.
  using Notify = std::function<void(const std::string&)>;

  Model(Network network, std::unique_ptr<Backend> backend, const Workload& workload,
        Notify notify = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Network& network() const { return network_; }
  const Backend& backend() const { return *backend_; }
  const Workload& workload() const { return workload_; }
  const MemoryPlan& plan() const { return plan_; }
  const Program& program() const { return plan_.program; }
  int context() const { return plan_.context; }
  int vocabulary() const { return network_.vocabulary(); }

  /// Puts the weights on the device, unless they are there already. The executor has one cache, so
  /// it serves one Generator, scoring or verification at a time. If the device's memory has gone
  /// meanwhile, the plan is made again, and may have a smaller context or smaller steps.
  Executor& load(const Progress& progress = {});
  void unload() { executor_.reset(); }
  /// Runs the network's towers, which load apart from the rest.
  MediaEncoder& media_encoder() { return media_encoder_; }
  const MediaEncoder& media_encoder() const { return media_encoder_; }

 private:
  std::unique_ptr<Executor> load_plan(const Progress& progress) const;
  void plan_again();

  Network network_;
  std::unique_ptr<Backend> backend_;
  Workload workload_;
  Notify notify_;
  MediaEncoder media_encoder_;
  MemoryPlan plan_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace quern
