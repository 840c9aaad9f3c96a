#include "base/processor.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace quern {

ArmExtensions arm_extensions() {
#ifdef __APPLE__
  const auto has = [](const char* feature) {
    int present = 0;
    size_t size = sizeof(present);
    return ::sysctlbyname(feature, &present, &size, nullptr, 0) == 0 && present != 0;
  };
  return {.dot_products = has("hw.optional.arm.FEAT_DotProd"),
          .bf16 = has("hw.optional.arm.FEAT_BF16")};
#elif defined(__aarch64__)
  constexpr unsigned long kBf16 = 1UL << 14;  // HWCAP2_BF16, which older C libraries lack
  return {.dot_products = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0,
          .bf16 = (::getauxval(AT_HWCAP2) & kBf16) != 0};
#else
  return {};
#endif
}

}  // namespace quern
