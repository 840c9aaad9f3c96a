#include "base/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace quern {

int default_thread_count() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void parallel_for(int threads, int64_t count, const std::function<void(int64_t, int)>& work) {
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  const auto drain = [&](int thread) {
    try {
      for (int64_t index = next++; index < count; index = next++) work(index, thread);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < std::min<int64_t>(threads, count); ++thread) {
      helpers.emplace_back(drain, thread);
    }
    drain(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace quern
