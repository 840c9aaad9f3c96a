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

/// What footprints may take: what a device has available, or less if --memory says so. That cap
/// holds for the whole process, so the device's overhead comes out of it.
class MemoryBudget {
 public:
  MemoryBudget(const Backend& backend, std::optional<int64_t> cap)
      : device_(backend.name()),
        cap_(cap),
        overhead_(backend.overhead()),
        available_(backend.available_memory()),
        bytes_(cap ? std::clamp<int64_t>(*cap - overhead_, 0, available_) : available_) {}

  int64_t bytes() const { return bytes_; }
  /// The cap that allows so many bytes.
  int64_t cap_for(int64_t bytes) const { return bytes + overhead_; }
  /// What caches may take beyond `needed`. They would take any amount, so without a cap they leave
  /// half for other programs.
  int64_t spare(int64_t needed) const { return (bytes_ - needed) / (cap_ ? 1 : 2); }

  /// "--memory allows 12.0 GB".
  std::string limit() const {
    if (!is_capped()) return device_ + " has only " + format_bytes(bytes_);
    return "--memory allows " + format_bytes(bytes_) +
           (overhead_ > 0 ? " beside the driver's " + format_bytes(overhead_) : "");
  }
  std::string remedy() const {
    return is_capped() ? "raise --memory" : "use a smaller model or another --device";
  }
  /// `need` is "the model needs 14.2 GB (...)". The advice is by default the remedy.
  [[noreturn]] void refuse(std::string_view need, std::string_view advice = {}) const {
    fail(Fault::out_of_memory, "{} but {}: {}", need, limit(), advice.empty() ? remedy() : advice);
  }

 private:
  bool is_capped() const { return bytes_ < available_; }

  std::string device_;
  std::optional<int64_t> cap_;
  int64_t overhead_;
  int64_t available_;
  int64_t bytes_;
};

}  // namespace quern
