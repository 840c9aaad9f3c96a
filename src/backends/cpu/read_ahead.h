#pragma once

#include <bit>
#include <cstdint>

#include "base/numeric.h"

namespace quern::cpu {

/// Fetches a stream of weights one window ahead of where it is read. The window's pages are walked
/// side by side, since a core's own prefetchers may keep only so many requests open in each.
template <uintptr_t kPages>
class ReadAhead {
 public:
  /// For work that reads `bytes` from `first` on, and calls `step` so many times meanwhile.
  ReadAhead(const void* first, int bytes, int steps)
      : wanted_(reinterpret_cast<uintptr_t>(first) + kWindow),
        next_(round_up(wanted_, kSlice)),
        stride_(ceil_div(bytes, steps)) {}

  [[gnu::always_inline]] void step() {
    for (wanted_ += stride_; next_ < wanted_; next_ += kSlice) {
      const uintptr_t line = next_ / kWindow * kWindow + next_ % kWindow / kPages;
#pragma GCC unroll 8
      for (uintptr_t page = 0; page < kPages; ++page) {
        __builtin_prefetch(std::bit_cast<const void*>(line + page * kPage));
      }
    }
  }

 private:
  static constexpr uintptr_t kPage = 4096;
  static constexpr uintptr_t kWindow = kPages * kPage;
  static constexpr uintptr_t kSlice = kPages * 64;  // a cache line of each page

  uintptr_t wanted_;
  uintptr_t next_;
  uintptr_t stride_;
};

}  // namespace quern::cpu
