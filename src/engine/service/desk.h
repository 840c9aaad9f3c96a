#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/service/courier.h"
#include "engine/service/status.h"

namespace quern::hosting {

class Task;

/// All that callers and one model's thread share. Its lock is never held for long. Jobs keep it
/// alive, so they can outlast the model.
class Desk {
 public:
  struct Mail {
    std::vector<std::shared_ptr<Task>> arrivals;
    bool cancellations = false;  // some task that was submitted may be cancelled
    bool closed = false;         // nothing more will come
  };

  /// It has room for `places` jobs.
  Desk(ModelStatus status, int64_t places) : status_(std::move(status)), most_places_(places) {}

  ModelStatus status() const;
  template <typename Edit>
  void edit_status(const Edit& edit) {
    const std::lock_guard lock(mutex_);
    edit(status_);
  }
  void mark_failed(const Error& error);

  // These two throw a Refusal.
  void require_ready() const;
  void take_place();

  void free_place();
  /// False if the desk is closed.
  bool submit(std::shared_ptr<Task> task);
  void report_cancellation();
  /// What came since the last call. With `wait`, it sleeps until something does.
  Mail read_mail(bool wait);

  void drain();
  void close();
  bool wait_until_idle(std::chrono::steady_clock::time_point deadline);

  Courier& courier() { return courier_; }

 private:
  void check_state() const;

  mutable std::mutex mutex_;
  std::condition_variable mail_came_;
  std::condition_variable emptied_;
  ModelStatus status_;
  Mail mail_;
  int64_t most_places_;
  int64_t places_ = 0;
  bool draining_ = false;
  Courier courier_;
};

}  // namespace quern::hosting
