#include "base/thread_pool.h"

#include <chrono>
#include <system_error>

#include "base/error.h"

namespace quern {
namespace {

constexpr int kPausesBetweenClockReads = 64;

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

struct Manners {
  std::chrono::microseconds spin_time;  // before going to sleep
  bool gives_way;                       // to any thread that has work
};

// Longer than the gaps within a step, also when a GPU runs the ops between the jobs.
constexpr Manners kIdleWorker = {std::chrono::microseconds(2000), true};
// A worker that keeps the caller of a job waiting longer than this has probably lost its core.
constexpr Manners kCaller = {std::chrono::microseconds(200), false};

uint32_t await_change(const std::atomic<uint32_t>& word, uint32_t old, Manners manners) {
  const auto deadline = std::chrono::steady_clock::now() + manners.spin_time;
  do {
    for (int spin = 0; spin < kPausesBetweenClockReads; ++spin) {
      if (const uint32_t now = word; now != old) return now;
      pause();
    }
    if (manners.gives_way) std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  word.wait(old);
  return word;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail(Fault::out_of_memory, "cannot start {} threads ({}): ask for fewer", threads,
         error.what());
  }
}

ThreadPool::~ThreadPool() {
  stop();
}

void ThreadPool::stop() {
  stopping_ = true;
  epoch_ += 2;
  epoch_.notify_all();
  workers_.clear();
}

void ThreadPool::run(int count, const void* work, Call call) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) call(work, index, 0);
    return;
  }
  const int64_t threads = std::ssize(shares_);
  for (int64_t thread = 0; thread < threads; ++thread) {
    shares_[thread].next.store(static_cast<int>(count * thread / threads),
                               std::memory_order_relaxed);
    shares_[thread].end = static_cast<int>(count * (thread + 1) / threads);
  }
  work_ = work;
  call_ = call;
  ++epoch_;
  epoch_.notify_all();
  drain(0);
  ++epoch_;
  for (uint32_t joined = joined_; joined != 0;) {
    joined = await_change(joined_, joined, kCaller);
  }
}

void ThreadPool::drain(int thread) {
  for (size_t turn = 0; turn < shares_.size(); ++turn) {
    Share& share = shares_[(thread + turn) % shares_.size()];
    // Looking first keeps a finished share's cache line from bouncing.
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) call_(work_, index, thread);
    }
  }
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0; !stopping_;) {
    seen = await_change(epoch_, seen, kIdleWorker);
    if (seen % 2 == 0) continue;
    // A job that is still open after this count has risen cannot end until it has fallen.
    ++joined_;
    seen = epoch_;
    if (seen % 2 == 1) drain(thread);
    if (--joined_ == 0) joined_.notify_one();
  }
}

}  // namespace quern
