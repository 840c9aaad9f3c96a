#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace quern::hosting {

/// Calls listeners on a thread of its own, so that the device never waits for one.
class Courier {
 public:
  using Delivery = std::function<void()>;  // must not throw

  /// Takes them all, for one waking of the thread.
  void send(std::vector<Delivery>& deliveries);
  /// Delivers, in order, until it is closed and nothing is left.
  void run();
  void close();
  bool wait_until_idle(std::chrono::steady_clock::time_point deadline);

 private:
  std::mutex mutex_;
  std::condition_variable sent_;
  std::condition_variable idle_;
  std::vector<Delivery> waiting_;
  bool delivering_ = false;
  bool closed_ = false;
};

}  // namespace quern::hosting
