#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "engine/memory_plan.h"
#include "engine/service/options.h"
#include "engine/service/task.h"
#include "engine/service/turns.h"
#include "text/tokenizer.h"

namespace quern::hosting {

/// What a host is made from. All of it outlasts the host.
struct Setting {
  const ModelSource& source;
  const ServiceOptions& options;
  std::shared_ptr<Desk> desk;

  std::unique_ptr<Backend> open_backend() const;
  /// `options.backend`, with what `options.deterministic` asks of it.
  BackendOptions backend_options() const;
};

/// All that a checkpoint has. If they cannot be run there are none, and a note says why.
Towers available_towers(const Checkpoint& checkpoint, std::vector<std::string>& notes);

/// One model, and the loop that serves it. A kind of model adds const functions that prepare its
/// tasks on any thread, and says how to do a piece of them. Its constructor reads no weight.
class Host {
 public:
  explicit Host(Setting setting) : setting_(std::move(setting)) {}
  virtual ~Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  // The steps of loading, in order.

  /// `room` is what the models before it have left. It and `memory` are caps, as --memory is.
  virtual Appetite appetite(int64_t room) = 0;
  virtual void plan(int64_t memory) = 0;
  /// Fills in what is known once it is planned.
  virtual void describe(ModelStatus& status) const = 0;
  virtual void load(const Progress& progress) = 0;

  virtual const Backend& backend() const = 0;
  virtual const Tokenizer& tokenizer() const = 0;
  const std::string& name() const { return setting_.source.name; }

  /// Gives the desk the statistics, and the courier what is due.
  void publish();
  /// Works on what comes to the desk, and sleeps when there is nothing, until it is closed.
  void serve(Turns& turns);

 protected:
  const ModelSource& source() const { return setting_.source; }
  const ServiceOptions& options() const { return setting_.options; }
  const std::shared_ptr<Desk>& desk() const { return setting_.desk; }

  // The rest is for the model's thread.

  ModelStatistics& statistics() { return statistics_; }
  /// Lets other models use the device in the midst of a long `work`.
  void next_piece() { seat_->take(); }
  /// Notes that the task has left the queue, unless it already has.
  void begin(Task& task);
  /// What goes to the courier when `work` returns.
  std::vector<Courier::Delivery>& outbox() { return outbox_; }
  /// Ends a task with its result, or else with `error`. It stays alive until `work` returns.
  void end(Task& task, const std::optional<Error>& error = {});

  /// An error in `action` ends this task alone, unless the device is at fault.
  template <typename Action>
  void on_behalf_of(Task& task, const Action& action) try {
    action();
  } catch (...) {
    const Error error = current_error();
    if (error.fault() == Fault::device) throw;
    end(task, error);
  }

 private:
  virtual void accept(Task& task) = 0;
  /// Drops all that is kept of a task that is ending.
  virtual void forget(Task& task) = 0;
  /// Does a short piece of the open tasks. What it throws fails them all, and if the device is at
  /// fault, the model too.
  virtual void work() = 0;
  /// Whether there is work although no task is open.
  virtual bool has_loose_ends() const { return false; }
  /// Brings the statistics that only this kind of model has up to date.
  virtual void take_stock() {}

  bool is_busy() const { return !tasks_.empty() || (!device_error_ && has_loose_ends()); }
  void handle(Desk::Mail mail);
  void do_piece();
  void end_all(const Error& error);

  Setting setting_;
  std::optional<Turns::Seat> seat_;
  std::vector<std::shared_ptr<Task>> tasks_;  // those that are open
  bool some_ended_ = false;                   // and are still among `tasks_`
  bool closed_ = false;
  std::optional<Error> device_error_;
  ModelStatistics statistics_;
  std::vector<Courier::Delivery> outbox_;
};

}  // namespace quern::hosting
