// The engine calls a job's listener. A C program instead asks for the next event, so none of its
// code runs on our threads, and it may wait with a time limit.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

#include "capi/model.h"
#include "engine/service/task.h"

namespace quern::capi {

/// What a job has made. `figures` has all of its result but the pointers.
struct Outcome {
  quern_result figures{};
  Reply reply;
  std::vector<float> values;
  Picture picture;
  std::string png;
};

/// Between the listener's thread and the caller's.
class Inbox {
 public:
  struct Letter {
    int kind = QUERN_EVENT_NONE;
    std::string text;
    int step = 0;
    int steps = 0;
  };

  void post(Letter letter);
  void post_text(int kind, std::string text);
  void end(Outcome outcome);
  void end(const Error& error);

  // These two throw the job's error.
  quern_event next(int32_t milliseconds);
  quern_result result();

 private:
  bool has_ended() const { return outcome_ || error_; }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Letter> letters_;
  Letter last_read_;
  std::optional<Outcome> outcome_;
  std::vector<quern_tool_call> calls_;  // point into the outcome
  std::optional<Error> error_;
};

}  // namespace quern::capi

struct quern_job : quern::capi::Counted {
  ~quern_job() { cancel(); }

  std::shared_ptr<quern_model> model;
  /// The listener shares only this, so that our own threads never release the model.
  std::shared_ptr<quern::capi::Inbox> inbox = std::make_shared<quern::capi::Inbox>();
  std::function<void()> cancel = [] {};
};

namespace quern::capi {

/// Starts `job`. `relay` posts each of its updates, and `conclude` makes its result an Outcome.
template <typename Update, typename Result, typename Relay, typename Conclude>
quern_job* start(quern_model& model, const Job<Update, Result>& job, Relay relay,
                 Conclude conclude) {
  auto handle = std::make_unique<quern_job>();
  handle->model = share(model);
  handle->cancel = [job] { job.cancel(); };
  const std::shared_ptr<Inbox> inbox = handle->inbox;
  const auto on_done = [inbox, conclude, prompt_tokens = job.prompt_tokens()](Result result) {
    try {
      Outcome outcome = conclude(std::move(result));
      outcome.figures.prompt_tokens = prompt_tokens;
      inbox->end(std::move(outcome));
    } catch (...) {
      inbox->end(hosting::current_error());
    }
  };
  job.start({[inbox, relay](const Update& update) { relay(*inbox, update); }, on_done,
             [inbox](const Error& error) { inbox->end(error); }});
  return handle.release();
}

/// The edge of a call that starts a job. `make` takes the options, and gives the job.
template <typename Options, typename Make>
quern_status start_job(quern_model* model, const Options* options, quern_job** job,
                       const Make& make) {
  return guarded([&] {
    required(model, "model");
    quern_job*& started = required(job, "job");
    started = make(read_struct(options, "options"));
  });
}

}  // namespace quern::capi
