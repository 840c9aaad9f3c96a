#pragma once

#include <cstdint>
#include <functional>

namespace quern {

/// The cores that this process may use.
int default_thread_count();

/// Calls `work(index, thread)` for each index below `count` on threads started for the purpose, and
/// rethrows the first exception. For loading and other coarse work.
void parallel_for(int threads, int64_t count, const std::function<void(int64_t, int)>& work);

}  // namespace quern
