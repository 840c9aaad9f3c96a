#include "base/threads.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <latch>
#include <thread>
#include <vector>

#include "base/thread_pool.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using namespace std::chrono_literals;

TEST(ThreadPool, RunsEachIndexOnceWithAnyNumberOfThreads) {
  for (const int threads : {1, 2, 3, 4 * default_thread_count() + 1}) {
    ThreadPool pool(threads);
    for (int job = 0; job < 3000; ++job) {
      std::vector<int> calls(job % 41);
      std::atomic<bool> known_threads = true;
      pool.run(static_cast<int>(calls.size()), [&](int index, int thread) {
        ++calls[index];
        if (thread < 0 || thread >= threads) known_threads = false;
      });
      ASSERT_THAT(calls, ::testing::Each(1)) << threads << " threads, job " << job;
      ASSERT_TRUE(known_threads);
    }
  }
}

TEST(ThreadPool, SleepsWhileIdleAndWakesForWork) {
  constexpr int kThreads = 4;
  ThreadPool pool(kThreads);
  const auto meet = [&] {
    std::latch everyone(kThreads);
    std::vector<int> visits(kThreads);
    pool.run(kThreads, [&](int, int thread) {
      ++visits[thread];
      everyone.arrive_and_wait();
    });
    EXPECT_THAT(visits, ::testing::Each(1));
  };
  meet();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50);
  meet();
}

TEST(DefaultThreadCount, FollowsTheAffinityMask) {
  cpu_set_t allowed;
  ASSERT_EQ(::sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  const int quota = core_quota().value_or(CPU_SETSIZE);
  // On a thread of its own, whose mask ends with it.
  const std::jthread narrowed([&] {
    cpu_set_t some{};
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (!CPU_ISSET(core, &allowed)) continue;
      CPU_SET(core, &some);
      ASSERT_EQ(::sched_setaffinity(0, sizeof(some), &some), 0);
      EXPECT_EQ(default_thread_count(), std::min(CPU_COUNT(&some), quota));
    }
  });
}

TEST(CoreQuota, IsTheTightestAlongTheGroupsPath) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(core_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(core_quota(root.path()), 8);
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(core_quota(root.path()), 3);
}

TEST(CoreQuota, ReadsTheFirstVersionOfControlGroups) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "4:memory:/job\n3:cpu,cpuacct:/job\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(core_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(core_quota(root.path()), 1);
}

}  // namespace
}  // namespace quern::testing
