// What backends share when they repack quantized rows on the host.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "base/row_reader.h"

namespace quern {

/// Codes are cut into a low field of this many bits, and a high field of the rest.
constexpr int low_field_bits(int bits) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)));
}

/// Q2_K's steps are nibbles, and stay two to a byte: the scale's below the offset's.
constexpr bool steps_share_a_byte(const Scheme& scheme) {
  return scheme.scale_form == ScaleForm::two_level && scheme.bits == 2;
}

/// The bytes of one group's scale, or of its step.
constexpr int scale_size(ScaleForm form) {
  if (form == ScaleForm::f32) return 4;
  return form == ScaleForm::f16 || form == ScaleForm::bf16 ? 2 : 1;
}

template <typename T>
void put(uint8_t* array, int index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

}  // namespace quern
