#include "base/threads.h"

#include <gmock/gmock.h>

#include <vector>

#include "support/errors.h"

namespace quern {
namespace {

TEST(ParallelFor, VisitsEachIndexOnce) {
  std::vector<int> visits(1000);
  parallel_for(4, 1000, [&](int64_t index, int) { ++visits[index]; });
  EXPECT_THAT(visits, ::testing::Each(1));
}

TEST(ParallelFor, RethrowsAWorkersError) {
  const auto work = [](int64_t index, int) {
    if (index == 70) fail(Fault::io, "index {}", index);
  };
  EXPECT_EQ(testing::error_of([&] { parallel_for(4, 100, work); }), "index 70");
}

}  // namespace
}  // namespace quern
