#include "base/processor.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace quern {

ArmExtensions arm_extensions() {
#ifdef __aarch64__
  constexpr unsigned long kBf16 = 1UL << 14;  // HWCAP2_BF16, which older C libraries lack
  return {.dot_products = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0,
          .bf16 = (::getauxval(AT_HWCAP2) & kBf16) != 0};
#else
  return {};
#endif
}

}  // namespace quern
