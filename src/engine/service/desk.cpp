#include "engine/service/desk.h"

#include <utility>

#include "engine/service/refusal.h"

namespace quern::hosting {

using Reason = Refusal::Reason;

ModelStatus Desk::status() const {
  const std::lock_guard lock(mutex_);
  ModelStatus status = status_;
  status.statistics.jobs += std::ssize(mail_.arrivals);
  status.statistics.queued += static_cast<int>(mail_.arrivals.size());
  return status;
}

void Desk::mark_failed(const Error& error) {
  const std::lock_guard lock(mutex_);
  status_.state = ModelState::failed;
  status_.error = error.what();
  status_.fault = error.fault();
}

void Desk::check_state() const {
  if (status_.state == ModelState::loading) {
    throw Refusal(Reason::loading, fmt::format("{} is still loading: try again", status_.name));
  }
  if (status_.state == ModelState::failed) {
    throw Refusal(Reason::model_failed,
                  fmt::format("{} is out of service: {}", status_.name, status_.error));
  }
}

void Desk::require_ready() const {
  const std::lock_guard lock(mutex_);
  check_state();
}

void Desk::take_place() {
  const std::lock_guard lock(mutex_);
  if (draining_) throw Refusal(Reason::draining, "quern is shutting down and takes no new work");
  check_state();
  if (places_ == most_places_) {
    throw Refusal(Reason::queue_full,
                  fmt::format("{} already has {} requests, which is all that it takes: try again",
                              status_.name, places_));
  }
  ++places_;
}

void Desk::free_place() {
  const std::lock_guard lock(mutex_);
  if (--places_ == 0) emptied_.notify_all();
}

bool Desk::submit(std::shared_ptr<Task> task) {
  const std::lock_guard lock(mutex_);
  if (mail_.closed) return false;
  mail_.arrivals.push_back(std::move(task));
  mail_came_.notify_one();
  return true;
}

void Desk::report_cancellation() {
  const std::lock_guard lock(mutex_);
  mail_.cancellations = true;
  mail_came_.notify_one();
}

Desk::Mail Desk::read_mail(bool wait) {
  std::unique_lock lock(mutex_);
  mail_came_.wait(lock, [&] {
    return !wait || !mail_.arrivals.empty() || mail_.cancellations || mail_.closed;
  });
  // They stay counted until the model's thread next publishes its own figures.
  status_.statistics.jobs += std::ssize(mail_.arrivals);
  status_.statistics.queued += static_cast<int>(mail_.arrivals.size());
  return std::exchange(mail_, {.closed = mail_.closed});
}

void Desk::drain() {
  const std::lock_guard lock(mutex_);
  draining_ = true;
}

void Desk::close() {
  const std::lock_guard lock(mutex_);
  draining_ = true;
  mail_.closed = true;
  mail_came_.notify_one();
}

bool Desk::wait_until_idle(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  if (!emptied_.wait_until(lock, deadline, [&] { return places_ == 0; })) return false;
  lock.unlock();
  return courier_.wait_until_idle(deadline);
}

}  // namespace quern::hosting
