#include "engine/service/courier.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quern::hosting {

void Courier::send(std::vector<Delivery>& deliveries) {
  if (deliveries.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(deliveries, std::back_inserter(waiting_));
  }
  sent_.notify_one();
  deliveries.clear();
}

void Courier::run() {
  std::vector<Delivery> round;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      delivering_ = false;
      idle_.notify_all();
      sent_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
      if (waiting_.empty()) return;
      round.swap(waiting_);
      delivering_ = true;
    }
    for (Delivery& delivery : round) std::exchange(delivery, nullptr)();
    round.clear();
  }
}

void Courier::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  sent_.notify_one();
}

bool Courier::wait_until_idle(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return idle_.wait_until(lock, deadline, [&] { return !delivering_ && waiting_.empty(); });
}

}  // namespace quern::hosting
