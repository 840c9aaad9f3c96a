// CacheFormat::q8: 32 adjacent columns of a head share a scale, their largest magnitude over 127.
#include <algorithm>
#include <cmath>
#include <vector>

#include "conformance/attention_cases.h"
#include "conformance/device.h"
#include "support/devices.h"

namespace quern::conformance {
namespace {

constexpr int kGroup = 32;

class Q8Cache : public Conformance {
 protected:
  void SetUp() override {
    if (!testing::has_q8_cache(GetParam())) GTEST_SKIP() << "it has no 8-bit cache";
    Conformance::SetUp();
    if (!IsSkipped()) open({.threads = 3, .cache = CacheFormat::q8});
  }
};

TEST_P(Q8Cache, OfEveryHeadSize) {
  for (const Heads& heads : {Heads{32, 3, 1},
                             {64, 1, 16, {}, true, false, true},
                             {72, 2, 2},
                             {128, 3, 2, {}, false, true, true},
                             like_gemma(256, 2, 2),
                             like_gemma(512, 1, 2)}) {
    Scenario scenario(kVocabulary);
    trace(scenario, heads, kRagged);
    expect_conforms(scenario);
  }
}

TEST_P(Q8Cache, WindowsEndExactly) {
  for (const int behind : {0, 1, 15, 64, 127}) {
    Scenario scenario(kVocabulary);
    trace(scenario, {.group = 2, .window = {behind, 0}, .sinks = behind % 2 == 1},
          {{0, behind, 640 + behind}, {{150, 0, 3}, {1, 1, 1}, {2, 1, 1}}});
    expect_conforms(scenario);
  }
}

TEST_P(Q8Cache, OfThousandsOfKeys) {
  for (const Heads& heads : {Heads{64, 1, 8, {}, true}, {128, 2, 1}, {256, 1, 2}, {512, 1, 4}}) {
    Scenario scenario(kVocabulary);
    trace(scenario, heads, {{2047, 2}, {{1, 0}, {1, 1}, {9, 2}}});
    expect_conforms(scenario);
  }
}

TEST_P(Q8Cache, SharedByLayers) {
  for (const Heads& heads : {like_gemma(256, 1, 4, {63, 0}), like_gemma(512, 1, 2)}) {
    Scenario scenario(kVocabulary);
    set_up_shared_keys(scenario, heads, heads.size == 512);
    expect_conforms(scenario);
  }
}

TEST_P(Q8Cache, InsideBlocks) {
  Scenario scenario(kVocabulary);
  set_up_blocks(scenario, 256, 20);
  expect_conforms(scenario);
}

// A token that sees only itself gives back its value as the cache has it.
TEST_P(Q8Cache, RoundsEachGroupByItsOwnScale) {
  for (const int size : {64, 80, 512}) {
    Scenario scenario(1);
    std::vector<float> value(size);
    for (int i = 0; i < size; ++i)
      value[i] =
          std::ldexp(from_bf16(to_bf16(scenario.random.between(-1, 1))), i / kGroup % 3 * 10 - 10);
    const Tensor key = scenario.input(size);
    attention(key, key, scenario.input(size, value), {.head_size = size, .window = {0, 0}});
    const Step& step = scenario.add_packed({2});
    const std::vector<float> got = Loaded(backend(), scenario).run(step);
    for (int first = 0; first < size; first += kGroup) {
      float largest = 0;
      float worst = 0;
      for (int i = first; i < std::min(first + kGroup, size); ++i) {
        ASSERT_TRUE(std::isfinite(got[i]));
        largest = std::max(largest, std::abs(value[i]));
        // The result may be rounded to bf16 as well.
        worst = std::max(worst, std::abs(got[i] - value[i]) - std::abs(got[i]) / 256);
      }
      const float half_step = largest / 127 * (1 + 1.0F / 128) / 2;  // of a scale rounded up
      EXPECT_LE(worst, half_step) << "heads of " << size << ", from column " << first;
      EXPECT_GT(worst, 0) << "heads of " << size << " are as exact as bf16";
    }
  }
}

TEST_P(Q8Cache, TakesAboutHalfTheBytes) {
  Scenario scenario(kVocabulary);
  trace(scenario, {.size = 128}, kRagged);
  const Program program = Loaded(backend(), scenario).program;
  const int64_t q8 = backend().footprint(program).cache;
  open({});
  EXPECT_EQ(q8, backend().footprint(program).cache / 32 * 17);
}

INSTANTIATE_TEST_SUITE_P(, Q8Cache, ::testing::ValuesIn(devices()), testing::device_name);

}  // namespace
}  // namespace quern::conformance
