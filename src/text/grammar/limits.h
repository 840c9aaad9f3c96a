// What keeps a request's schemas from taking unbounded time or memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "base/error.h"

namespace quern::grammar {

constexpr uint64_t kUnbounded = std::numeric_limits<uint64_t>::max();

/// One keyword is beyond the matcher. The schema's reader decides whether that is an error.
class Unenforceable : public Error {
 public:
  explicit Unenforceable(const std::string& reason) : Error(Fault::unsupported, reason) {}
};

/// The work that compiling one grammar may take. A step is some tens of nanoseconds or bytes.
class Budget {
 public:
  size_t spent() const { return spent_; }

  void spend(size_t steps) {
    spent_ += steps;
    if (spent_ <= kSteps) return;
    fail(Fault::bad_input,
         "the schemas are too large to enforce: use fewer alternatives, properties or patterns");
  }

 private:
  static constexpr size_t kSteps = 8'000'000;

  size_t spent_ = 0;
};

}  // namespace quern::grammar
