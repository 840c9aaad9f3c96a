#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/system.h"
#include "graph/backend.h"

namespace quern {

/// What a device has available, or less if --memory says so.
class MemoryBudget {
 public:
  MemoryBudget(const Backend& backend, std::optional<int64_t> cap)
      : device_(backend.name()),
        available_(backend.available_memory()),
        bytes_(std::min(available_, cap.value_or(available_))) {}

  int64_t available() const { return available_; }
  int64_t bytes() const { return bytes_; }
  /// "--memory allows 12.0 GB".
  std::string limit() const {
    return (is_capped() ? "--memory allows " : device_ + " has only ") + format_bytes(bytes_);
  }
  /// `need` is "the model needs 14.2 GB (...)". The advice is by default to find more memory.
  [[noreturn]] void refuse(std::string_view need, std::string_view advice = {}) const {
    if (advice.empty()) {
      advice = is_capped() ? "raise --memory" : "use a smaller model or another --device";
    }
    fail(Fault::out_of_memory, "{} but {}: {}", need, limit(), advice);
  }

 private:
  bool is_capped() const { return bytes_ < available_; }

  std::string device_;
  int64_t available_;
  int64_t bytes_;
};

}  // namespace quern
