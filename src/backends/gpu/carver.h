#pragma once

#include <cstdint>

#include "base/numeric.h"

namespace quern {

/// Hands out consecutive pieces of one allocation. Without a base it only measures, and the
/// pointers that it gives are not to be followed.
class Carver {
 public:
  explicit Carver(uint8_t* base = nullptr, int64_t alignment = 256)
      : base_(reinterpret_cast<uintptr_t>(base)), alignment_(alignment) {}

  template <typename T = uint8_t>
  T* take(int64_t count) {
    const int64_t offset = round_up(used_, alignment_);
    used_ = offset + count * int64_t{sizeof(T)};
    return at<T>(offset);
  }

  template <typename T = uint8_t>
  T* at(int64_t offset) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): arithmetic on a null pointer would be undefined
    return reinterpret_cast<T*>(base_ + offset);
  }

  int64_t used() const { return used_; }

 private:
  uintptr_t base_;
  int64_t alignment_;
  int64_t used_ = 0;
};

}  // namespace quern
