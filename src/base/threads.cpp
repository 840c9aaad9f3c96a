#include "base/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/numeric.h"

namespace quern {
namespace {

int allowed_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

// The time that one control group may use in each period, in cores. "max" and -1 mean no limit.
std::optional<int> quota_of(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

}  // namespace

std::optional<int> core_quota(const std::filesystem::path& root) {
  std::optional<int> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Lines read "0::/path" in version 2, and "3:cpu,cpuacct:/path" in version 1.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    for (const auto& part : "." / std::filesystem::path(path).relative_path()) {
      const std::optional<int> quota = quota_of(group /= part);
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

int default_thread_count() {
  const int cores = allowed_cores();
  return std::min(cores, core_quota().value_or(cores));
}

void parallel_for(int threads, int64_t count, const std::function<void(int64_t, int)>& work) {
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  const auto drain = [&](int thread) {
    try {
      for (int64_t index = next++; index < count; index = next++) work(index, thread);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < std::min<int64_t>(threads, count); ++thread) {
      helpers.emplace_back(drain, thread);
    }
    drain(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace quern
