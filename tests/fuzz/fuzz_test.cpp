// The fuzzer's targets, on the same few hundred changed inputs in every run.
#include <gtest/gtest.h>

#include "fuzz/mutation.h"
#include "fuzz/targets.h"

namespace quern::testing {
namespace {

using ChangedInputs = ::testing::TestWithParam<FuzzTarget>;

TEST_P(ChangedInputs, AreReadOrRefused) {
  constexpr int kTrials = 400;
  const FuzzTarget& target = GetParam();
  const Inputs seeds = target.seeds();
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the same changes on every run
  int accepted = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    SCOPED_TRACE(trial);
    std::string input = seeds[random() % seeds.size()];
    for (int change = 0; change <= trial % 3; ++change) {
      input = mutate(std::move(input), seeds[random() % seeds.size()], random);
    }
    accepted += target.accepts(input) ? 1 : 0;
  }
  // Otherwise the changes say little about the parser.
  EXPECT_GT(accepted, kTrials / 20);
  EXPECT_LT(accepted, kTrials - kTrials / 20);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, ChangedInputs, ::testing::ValuesIn(fuzz_targets()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace quern::testing
