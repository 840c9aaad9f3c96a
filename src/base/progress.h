#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace quern {

/// Reports long work, on one thread at a time. It may be empty, and may throw to cancel.
using Progress = std::function<void(std::string_view what, int64_t done, int64_t total)>;

}  // namespace quern
