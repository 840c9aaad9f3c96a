#include "engine/service/task.h"

#include <new>

namespace quern::hosting {

Error current_error() try { throw; } catch (const Error& error) {
  return error;
} catch (const std::bad_alloc&) {
  return {Fault::out_of_memory, "the host is out of memory"};
} catch (const std::exception& error) {
  return {Fault::internal, error.what()};
} catch (...) {
  return {Fault::internal, "an exception of an unknown type was thrown"};
}

Error cancellation() {
  return {Fault::cancelled, "the request was cancelled"};
}

Task::Task(std::shared_ptr<Desk> desk) : desk_(std::move(desk)) {
  desk_->take_place();
}

Task::~Task() {
  if (has_place_) desk_->free_place();
}

void Task::conclude(const std::optional<Error>& error) {
  // First, so that a client that has its answer finds room for its next question.
  has_place_ = false;
  desk_->free_place();
  try {
    tell_end(error);
  } catch (...) {
    return;  // nobody is left to tell, and the other jobs' listeners must still be served
  }
}

void Task::submit() {
  record_.age = {};
  if (desk_->submit(shared_from_this())) return;
  conclude(Error(Fault::cancelled, "the service has shut down"));
}

void Task::request_cancellation() {
  if (!cancelled_.exchange(true)) desk_->report_cancellation();
}

}  // namespace quern::hosting
