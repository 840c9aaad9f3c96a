// Which of Highway's targets the kernels are compiled for. Include this before Highway.
#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_ALL_SVE)
