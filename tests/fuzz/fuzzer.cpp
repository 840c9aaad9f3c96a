// libFuzzer's hooks. QUERN_FUZZ names the target, whose seeds go into the folder QUERN_FUZZ_SEEDS.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/system.h"
#include "fuzz/mutation.h"
#include "fuzz/targets.h"

namespace {

quern::testing::FuzzTarget target;
quern::testing::Inputs seeds;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

int LLVMFuzzerInitialize(int*, char***) {
  const auto targets = quern::testing::fuzz_targets();
  const auto named = std::ranges::find(targets, quern::environment("QUERN_FUZZ").value_or(""),
                                       &quern::testing::FuzzTarget::name);
  if (named == targets.end()) {
    for (const auto& other : targets) fmt::print("{}\n", other.name);
    std::exit(0);
  }
  GTEST_FLAG_SET(throw_on_failure, true);
  target = *named;
  seeds = target.seeds();
  if (const auto folder = quern::environment("QUERN_FUZZ_SEEDS")) {
    for (size_t i = 0; i < seeds.size(); ++i) {
      std::ofstream(fmt::format("{}/seed-{}", *folder, i), std::ios::binary) << seeds[i];
    }
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target.accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::mt19937 random(seed);
  if (random() % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  const std::string changed =
      quern::testing::mutate({data, data + size}, seeds[random() % seeds.size()], random);
  return changed.copy(reinterpret_cast<char*>(data), most);
}
}
// NOLINTEND(readability-identifier-naming)
