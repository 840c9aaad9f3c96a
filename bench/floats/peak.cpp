// Highway includes this file once for each instruction set.
#include "floats/peak.h"

#include "backends/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "floats/peak.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/target-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// More independent sums than the multipliers have stages, and few enough for the registers.
constexpr int kChains = HWY_ARCH_ARM_A64 ? 24 : 12;
constexpr int kRounds = 4'000'000;

double multiply_and_add() {
  constexpr hn::ScalableTag<float> kTag;
  const volatile float unknown = 1;
  const auto left = hn::Iota(kTag, 0.37F * unknown);
  const auto right = hn::Set(kTag, 0.61F * unknown);
  hn::Vec<decltype(kTag)> sums[kChains];
  HWY_UNROLL(24)
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = hn::Iota(kTag, unknown * chain);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(24)
    for (auto& sum : sums) sum = hn::MulAdd(sum, right, left);
  }
  HWY_UNROLL(24)
  for (const auto& sum : sums) {
    float first = hn::GetLane(sum);
    hwy::PreventElision(first);
  }
  return 2.0 * kRounds * kChains * hn::MaxLanes(kTag);
}

}  // namespace
}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::bench {

double multiply_and_add(std::string_view instruction_set) {
#define QUERN_TRY_TARGET(target, space) \
  if (instruction_set == cpu::space::kInstructionSet) return cpu::space::multiply_and_add();
  HWY_VISIT_TARGETS(QUERN_TRY_TARGET)
#undef QUERN_TRY_TARGET
  return 0;
}

}  // namespace quern::bench
#endif
