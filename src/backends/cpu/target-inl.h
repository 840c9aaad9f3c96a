// Highway, and what each instruction set adds to its target.
#if defined(QUERN_CPU_TARGET_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_TARGET_INL_H
#undef QUERN_CPU_TARGET_INL_H
#else
#define QUERN_CPU_TARGET_INL_H
#endif

#include "backends/cpu/targets.h"
// After the choice of targets.
#include <hwy/highway.h>

#include <string_view>

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::string_view kInstructionSet = [] {
  switch (HWY_TARGET) {
    case HWY_AVX3_ZEN4: return "AVX512_BF16";
    case HWY_AVX3_DL: return "AVX512_VNNI";
    case HWY_AVX3: return "AVX512";
    case HWY_AVX2: return "AVX2";
    case HWY_NEON_BF16: return "NEON_BF16";
    case HWY_NEON: return "NEON_DOT";
    default: return HWY_ARCH_ARM ? "NEON" : "SSE2";
  }
}();

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
