#include "base/processor.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace quern {

#ifdef __aarch64__

bool has_byte_dot_products() {
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

bool has_bf16_dot_products() {
  constexpr unsigned long kBf16 = 1UL << 14;  // HWCAP2_BF16, which older C libraries lack
  return (::getauxval(AT_HWCAP2) & kBf16) != 0;
}

#else

bool has_byte_dot_products() {
  return __builtin_cpu_supports("avx512vnni") != 0;
}

bool has_bf16_dot_products() {
  return __builtin_cpu_supports("avx512bf16") != 0;
}

#endif

}  // namespace quern
