#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <latch>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "engine/service/host.h"

namespace quern::hosting {

/// A service's models and their threads: it finds them by name, divides the memory among them, and
/// loads them in the background.
class Roster {
 public:
  struct Entry {
    ModelSource source;
    std::shared_ptr<Desk> desk;
    std::unique_ptr<Host> host;  // the loader's alone, unless the desk has said that it is ready
    std::jthread courier;
    std::jthread worker;
  };

  Roster(std::vector<ModelSource> models, ServiceOptions options);
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;

  const std::deque<Entry>& entries() const { return entries_; }
  /// A whole name or alias wins over one with a '*'. Throws a Refusal that lists the models.
  const Entry& find(std::string_view name) const;
  MemoryStatus memory() const { return {budget_, planned_}; }
  void wait_until_loaded() const { loaded_.wait(); }
  /// Cancels the loading and every job, and ends the threads. It must come before destruction.
  void shut_down();

 private:
  void load_all();
  void open(Entry& entry);
  std::vector<Entry*> opened();
  void plan_all();
  void plan(Entry& entry, int64_t memory);
  void describe(Entry& entry);
  void load(Entry& entry);
  template <typename Action>
  bool attempt(Entry& entry, const Action& action);

  ServiceOptions options_;
  Turns turns_;
  std::deque<Entry> entries_;
  std::atomic<int64_t> budget_ = 0;
  std::atomic<int64_t> planned_ = 0;
  std::atomic<bool> stopping_ = false;
  std::latch loaded_{1};
  std::jthread loader_;
};

}  // namespace quern::hosting
