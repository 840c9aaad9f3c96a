// Which of Highway's targets the kernels are compiled for. Include this before Highway.
#pragma once

// Highway has dot products only beside bf16, which many cores lack. So its target for NEON with AES
// stands for NEON with dot products, unless that target would be the baseline of a core without
// them.
#if defined(__ARM_FEATURE_AES) && !defined(__ARM_FEATURE_DOTPROD)
#define QUERN_DISABLED_NEON HWY_NEON
#else
#define QUERN_DISABLED_NEON 0
#endif

// A build for this machine alone takes the target with bf16 only if it asks.
#ifdef __AVX512BF16__
#define HWY_WANT_AVX3_ZEN4
#endif

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_SPR | HWY_AVX10_2 | QUERN_DISABLED_NEON | HWY_ALL_SVE)
