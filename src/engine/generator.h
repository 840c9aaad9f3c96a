#pragma once

#include <span>
#include <vector>

#include "engine/model.h"
#include "engine/scheduler.h"

namespace quern {

/// Runs any number of requests together. Where the device allows, the next step is submitted before
/// the last is collected, so that the device never waits for the host.
class Generator {
 public:
  /// Loads `model` if need be.
  explicit Generator(Model& model);
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  /// Runs the towers on any of its media that have no soft tokens yet.
  RequestId add(Request request);
  void cancel(RequestId request) { scheduler_.cancel(request); }
  bool idle() const { return scheduler_.idle(); }

  /// Finishes one step, which gives at most one token for each request. The events last until the
  /// next call. After an error the generator is of no more use.
  std::span<const Event> step();
  /// Runs the next step alone and times its kernels. The executor keeps what it draws, so requests
  /// go on from arbitrary tokens. No step may be in flight.
  std::vector<KernelTime> profile_step();

 private:
  MediaEncoder& media_encoder_;
  const Program& program_;
  Executor& executor_;
  Scheduler scheduler_;
  int submitted_ = 0;  // steps that the executor has taken and not given back
};

}  // namespace quern
