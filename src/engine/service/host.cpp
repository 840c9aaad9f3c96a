#include "engine/service/host.h"

#include <utility>

#include "engine/devices.h"

namespace quern::hosting {

BackendOptions Setting::backend_options() const {
  BackendOptions chosen = options.backend;
  chosen.batch_invariant |= options.deterministic;
  return chosen;
}

std::unique_ptr<Backend> Setting::open_backend() const {
  if (options.open_backend) return options.open_backend(source);
  return quern::open_backend(options.device, backend_options());
}

Towers available_towers(const Checkpoint& checkpoint, std::vector<std::string>& notes) try {
  return trace_towers(checkpoint, senses_of(checkpoint));
} catch (const Error& error) {
  notes.push_back(fmt::format("leaving out pictures and sound: {}", error.what()));
  return {};
}

void Host::serve(Turns& turns) {
  seat_.emplace(turns);
  while (!closed_) {
    if (is_busy()) {
      seat_->take();
      handle(desk()->read_mail(/*wait=*/false));
      if (is_busy()) do_piece();
    } else {
      seat_->leave();
      handle(desk()->read_mail(/*wait=*/true));
    }
    publish();
  }
  seat_.reset();
}

void Host::handle(Desk::Mail mail) {
  const bool came = !mail.arrivals.empty();
  for (std::shared_ptr<Task>& arrival : mail.arrivals) {
    Task& task = *tasks_.emplace_back(std::move(arrival));
    ++statistics_.jobs;
    ++statistics_.queued;
    if (device_error_) {
      end(task, device_error_);
    } else {
      on_behalf_of(task, [&] { accept(task); });
    }
  }
  if (came || mail.cancellations) {
    for (const std::shared_ptr<Task>& task : tasks_) {
      if (task->cancelled()) end(*task, cancellation());
    }
  }
  closed_ = mail.closed;
  if (closed_) end_all({Fault::cancelled, "the service has shut down"});
  if (some_ended_) publish();
}

void Host::do_piece() {
  const Stopwatch stopwatch;
  try {
    work();
  } catch (...) {
    const Error error = current_error();
    if (error.fault() == Fault::device) {
      device_error_ = error;
      desk()->mark_failed(error);
    }
    end_all(error);
  }
  statistics_.device_seconds += stopwatch.seconds();
}

void Host::begin(Task& task) {
  Task::Record& record = task.record();
  if (record.waited) return;
  record.waited = record.age.seconds();
  --statistics_.queued;
  ++statistics_.running;
}

void Host::end(Task& task, const std::optional<Error>& error) {
  Task::Record& record = task.record();
  if (std::exchange(record.over, true)) return;
  some_ended_ = true;
  forget(task);
  --(record.waited ? statistics_.running : statistics_.queued);
  if (record.waited) statistics_.queue_wait.add(*record.waited);
  if (!error) {
    statistics_.whole_job.add(record.age.seconds());
  } else {
    ++(error->fault() == Fault::cancelled ? statistics_.cancellations : statistics_.failures);
  }
  outbox_.emplace_back([ended = task.shared_from_this(), error] { ended->conclude(error); });
}

void Host::end_all(const Error& error) {
  for (const std::shared_ptr<Task>& task : tasks_) end(*task, error);
}

// The figures go first, so that whoever hears of a job's end finds it counted.
void Host::publish() {
  if (std::exchange(some_ended_, false)) {
    std::erase_if(tasks_, [](const std::shared_ptr<Task>& task) { return task->record().over; });
  }
  take_stock();
  desk()->edit_status([&](ModelStatus& status) { status.statistics = statistics_; });
  desk()->courier().send(outbox_);
}

}  // namespace quern::hosting
