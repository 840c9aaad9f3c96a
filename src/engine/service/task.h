// The inside of a Job. The caller's thread prepares it, the model's thread works on it, and the
// courier's tells its listener.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/service/desk.h"
#include "engine/service/job.h"

namespace quern::hosting {

/// The exception that is being handled, whatever its type.
Error current_error();

/// What ends a job that is cancelled.
Error cancellation();

class Task : public std::enable_shared_from_this<Task> {
 public:
  /// The model's thread's.
  struct Record {
    Stopwatch age;                 // since the job was started
    std::optional<double> waited;  // before work began
    bool over = false;
  };

  /// Takes a place at the desk, or throws its Refusal.
  explicit Task(std::shared_ptr<Desk> desk);
  virtual ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  bool cancelled() const { return cancelled_; }
  Record& record() { return record_; }
  /// The last delivery: the result, unless there is an error.
  void conclude(const std::optional<Error>& error);

 protected:
  void submit();
  void request_cancellation();

 private:
  virtual void tell_end(const std::optional<Error>& error) = 0;

  std::shared_ptr<Desk> desk_;
  bool has_place_ = true;
  std::atomic<bool> cancelled_ = false;
  Record record_;
};

template <typename Update, typename Result>
class TaskOf : public Task, public Job<Update, Result>::State {
 public:
  using Task::Task;

  void start(Listener<Update, Result> listener) final {
    listener_ = std::move(listener);
    submit();
  }
  void cancel() final { request_cancellation(); }

  /// The model's thread fills it, and must leave it alone once the task is over.
  Result& result() { return result_; }
  /// Updates that the listener has yet to hear.
  int backlog() const { return backlog_; }

  Courier::Delivery delivery_of(Update update) {
    ++backlog_;
    return [self = std::static_pointer_cast<TaskOf>(shared_from_this()),
            update = std::move(update)] { self->tell(update); };
  }

 private:
  void tell(const Update& update) {
    try {
      if (listener_.on_update && !listener_error_) listener_.on_update(update);
    } catch (...) {
      listener_error_ = current_error();
      request_cancellation();
    }
    --backlog_;
  }

  void tell_end(const std::optional<Error>& error) final {
    const Listener<Update, Result> listener = std::exchange(listener_, {});
    if (const std::optional<Error>& cause = listener_error_ ? listener_error_ : error) {
      if (listener.on_error) listener.on_error(*cause);
    } else if (listener.on_done) {
      listener.on_done(std::move(result_));
    }
  }

  Listener<Update, Result> listener_;
  std::optional<Error> listener_error_;
  std::atomic<int> backlog_ = 0;
  Result result_;
};

}  // namespace quern::hosting
