#pragma once

#include <cstdint>
#include <cstring>

// Marks the few functions that GPU kernels share with the host, so that both mean the same thing.
#ifdef __CUDACC__
#define QUERN_SHARED __host__ __device__ inline
#else
#define QUERN_SHARED inline
#endif

namespace quern {

template <typename T>
QUERN_SHARED constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
QUERN_SHARED constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Reads a value at any alignment, or reinterprets the bits of another.
template <typename T>
QUERN_SHARED T read_as(const void* bytes) {
  T value;
  memcpy(&value, bytes, sizeof(T));
  return value;
}

QUERN_SHARED float from_bf16(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  return read_as<float>(&wide);
}

/// Rounds to nearest, ties to even.
QUERN_SHARED uint16_t to_bf16(float value) {
  const auto bits = read_as<uint32_t>(&value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

QUERN_SHARED float from_f16(uint16_t bits) {
  uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  float value = 0;
  if (magnitude >= 0x0f800000U) {  // infinity or NaN
    magnitude |= 0x7f800000U;
    value = read_as<float>(&magnitude);
  } else if (magnitude >= 0x00800000U) {
    magnitude += 112U << 23;
    value = read_as<float>(&magnitude);
  } else {
    value = static_cast<float>(bits & 0x3ffU) * 0x1p-24F;
  }
  return (bits & 0x8000U) != 0 ? -value : value;
}

/// Rounds to nearest, ties to even.
QUERN_SHARED uint16_t to_f16(float value) {
  const auto bits = read_as<uint32_t>(&value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0x7e00;
  if (magnitude >= 0x477ff000U) return static_cast<uint16_t>(sign | 0x7c00U);
  if (magnitude < 0x38800000U) {  // subnormal: adding one half leaves the rounded code in the tail
    const float shifted = read_as<float>(&magnitude) + 0.5F;
    return static_cast<uint16_t>(sign | (read_as<uint32_t>(&shifted) & 0x7ffU));
  }
  const uint32_t rounded = magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U);
  return static_cast<uint16_t>(sign | (rounded >> 13));
}

}  // namespace quern
