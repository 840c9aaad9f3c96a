#pragma once

#include <algorithm>
#include <cstdint>

#include "base/stopwatch.h"

namespace quern::gpu {

/// Bytes a second in the fastest of many passes. `timed_pass` reads `bytes` and gives its seconds.
template <typename Pass>
double best_bandwidth(int64_t bytes, Pass timed_pass) {
  // A driver clears memory that has just been freed, which slows the first passes.
  constexpr double kSeconds = 0.25;
  double best = 0;
  for (const Stopwatch watch; watch.seconds() < kSeconds;)
    best = std::max(best, static_cast<double>(bytes) / timed_pass());
  return best;
}

}  // namespace quern::gpu
