#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/error.h"

namespace quern {

/// A job's callbacks come one at a time and in order, from a thread that never runs the device but
/// serves all the jobs of one model. So they may format and copy, but must not wait for a client.
/// The last is either `on_done` or `on_error`, after which the listener is destroyed. Any may be
/// empty. An exception from `on_update` fails the job.
template <typename Update, typename Result>
struct Listener {
  std::function<void(const Update&)> on_update;
  std::function<void(Result)> on_done;
  /// Fault::cancelled follows `cancel`. Nothing else is the fault of the request.
  std::function<void(const Error&)> on_error;
};

/// A request that has passed every check and has a place in its model's queue. Copies are the same
/// job, and any thread may use them, also after the service is gone. A job that is dropped before
/// it is started gives its place back; one that was started goes on.
template <typename Update, typename Result>
class Job {
 public:
  using Listener = quern::Listener<Update, Result>;

  class State {
   public:
    virtual ~State() = default;
    virtual void start(Listener listener) = 0;
    virtual void cancel() = 0;
  };

  Job(std::shared_ptr<State> state, std::string model, int64_t prompt_tokens)
      : state_(std::move(state)), model_(std::move(model)), prompt_tokens_(prompt_tokens) {}

  /// Its name, rather than the alias that was asked for.
  const std::string& model() const { return model_; }
  /// Of all its prompts or inputs, each counted once.
  int64_t prompt_tokens() const { return prompt_tokens_; }

  /// Call it once. Callbacks may come before it returns.
  void start(Listener listener) const { state_->start(std::move(listener)); }
  /// Takes effect within one step of the device, whatever the job is doing, and never waits.
  void cancel() const { state_->cancel(); }

 private:
  std::shared_ptr<State> state_;
  std::string model_;
  int64_t prompt_tokens_;
};

}  // namespace quern
