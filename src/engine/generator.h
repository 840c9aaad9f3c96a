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

  /// Fails on a request that can never run. Any thread may call it at any time.
  void check(const Request& request) const { scheduler_.check(request); }
  /// Checks the request, and runs the towers on any of its media that have no soft tokens yet.
  RequestId add(Request request);
  /// The request gives no more events, and what it has computed stays in the cache. Does nothing if
  /// it has finished.
  void cancel(RequestId request) { scheduler_.cancel(request); }
  bool idle() const { return scheduler_.idle(); }
  SchedulerStatistics statistics() const { return scheduler_.statistics(); }

  /// Finishes one step, which generates at most one token for each request. The events last until
  /// the next step. A fault in one request is an event; if this throws, the device has failed and
  /// the generator is of no more use.
  std::span<const Event> step();
  /// Those of an event of the last step that has a `logits_row`.
  std::vector<float> logits(const Event& event);
  /// Runs the next step alone and times its kernels. The executor keeps what it draws, so requests
  /// go on from arbitrary tokens. No step may be in flight.
  std::vector<KernelTime> profile_step();

 private:
  MediaEncoder& media_encoder_;
  const Program& program_;
  Executor& executor_;
  Scheduler scheduler_;
  int last_plan_ = 0;
  int submitted_ = 0;  // steps that the executor has taken and not given back
};

}  // namespace quern
