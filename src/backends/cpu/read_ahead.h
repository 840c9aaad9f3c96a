#pragma once

#include <bit>
#include <cstdint>

#include "base/numeric.h"

namespace quern::cpu {

/// Fetches a stream of weights one window ahead of where it is read. A window is one page, or
/// several that are walked side by side, for cores that keep only so many requests open in each.
class ReadAhead {
 public:
  /// For work that reads `bytes` from `first` on, and calls `step` so many times meanwhile.
  ReadAhead(const void* first, int bytes, int steps, bool side_by_side)
      : side_by_side_(side_by_side),
        wanted_(reinterpret_cast<uintptr_t>(first) + (side_by_side ? kManyPages : 1) * kPage),
        next_(side_by_side ? round_up(wanted_, kManyPages * kLine) : round_up(wanted_, kLine)),
        stride_(ceil_div(bytes, steps)) {}

  [[gnu::always_inline]] void step() {
    wanted_ += stride_;
    if (side_by_side_) return fetch<kManyPages>();
    fetch<1>();
  }

 private:
  static constexpr uintptr_t kLine = 64;
  static constexpr uintptr_t kPage = 4096;
  static constexpr uintptr_t kManyPages = 8;

  template <uintptr_t kPages>
  [[gnu::always_inline]] void fetch() {
    constexpr uintptr_t kWindow = kPages * kPage;
    for (; next_ < wanted_; next_ += kPages * kLine) {
      const uintptr_t line = next_ / kWindow * kWindow + next_ % kWindow / kPages;
#pragma GCC unroll 8
      for (uintptr_t page = 0; page < kPages; ++page) {
        __builtin_prefetch(std::bit_cast<const void*>(line + page * kPage));
      }
    }
  }

  bool side_by_side_;
  uintptr_t wanted_;
  uintptr_t next_;
  uintptr_t stride_;
};

}  // namespace quern::cpu
