#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/weights.h"
#include "base/thread_pool.h"

namespace quern::cpu {

/// Keeps the caches, and shares Attention ops out among threads.
class Attender {
 public:
  struct Values {
    const float* query = nullptr;
    const float* key = nullptr;  // none when the cache has them already
    const float* value = nullptr;
    float* output = nullptr;
  };

  Attender(const Setup& setup, const Weights& weights, ThreadPool& pool);
  static int64_t cache_bytes(const Setup& setup);
  static int64_t scratch_bytes(const Setup& setup);

  void run(const op::Attention& op, const Batch& batch, const Values& values);

 private:
  struct Call;

  /// A block of one span's queries for one cached head, against all its keys or one segment.
  struct Task {
    int span = 0;
    int first_row = 0;  // of the span's queries
    int kv_head = 0;
    int first_query = 0;
    int query_count = 0;
    KeyRange keys;
    int shares = 1;             // the block's tasks, which follow each other
    float* partials = nullptr;  // where a share waits for the others
  };

  void attend_nearby(const Call& call, int row) const;
  void store(const Call& call, int row) const;
  void plan_tasks(const Call& call);
  void plan_block(const Call& call, Task block, bool lone, std::span<float>& room);
  void attend(const Call& call, const Task& task, int thread) const;
  void finish(const Call& call, const Task& task, float* partials) const;

  const Setup& setup_;
  const Weights& weights_;
  ThreadPool& pool_;
  std::vector<PageBuffer> caches_;  // each [page][head], as HeadLayout describes
  int64_t thread_floats_;
  PageBuffer scratch_;            // each thread's own, then the partials of shares
  std::vector<KeyRange> sights_;  // for each row of queries
  std::vector<Task> tasks_;
  std::vector<int> shared_;  // the first task of each block that has several shares
};

}  // namespace quern::cpu
