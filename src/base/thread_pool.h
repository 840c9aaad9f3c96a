#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace quern {

/// Threads for work that is shared out many times a millisecond. They spin briefly between jobs and
/// then sleep. A job never waits for a thread that has not started on it, so it still finishes
/// promptly when there are more threads than cores.
class ThreadPool {
 public:
  /// The caller of `run` is one of the `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// Calls `work(index, thread)`, which must not throw, for each index below `count`. Each thread
  /// walks a contiguous share upward, and then helps with the others'. One caller at a time.
  template <typename Work>
  void run(int count, const Work& work) {
    run(count, &work, [](const void* erased, int index, int thread) {
      (*static_cast<const Work*>(erased))(index, thread);
    });
  }

 private:
  using Call = void (*)(const void* work, int index, int thread);
  // Processors fetch cache lines in pairs.
  static constexpr int kApart = 128;

  struct alignas(kApart) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  void run(int count, const void* work, Call call);
  void drain(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::jthread> workers_;
  const void* work_ = nullptr;
  Call call_ = nullptr;
  std::atomic<bool> stopping_ = false;
  alignas(kApart) std::atomic<uint32_t> epoch_ = 0;   // odd while a job may be joined
  alignas(kApart) std::atomic<uint32_t> joined_ = 0;  // workers that may be looking at the job
};

}  // namespace quern
