#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

namespace quern {

/// The tightest limit, in cores, on this process's control groups and those above them. /proc and
/// /sys lie under `root`.
std::optional<int> core_quota(const std::filesystem::path& root = "/");

/// The cores that this process may use, by its affinity and its quota.
int default_thread_count();

/// Calls `work(index, thread)` for each index below `count` on threads started for the purpose, and
/// rethrows the first exception. For loading and other coarse work.
void parallel_for(int threads, int64_t count, const std::function<void(int64_t, int)>& work);

}  // namespace quern
