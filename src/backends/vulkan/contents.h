// A quantized row on its way from a file's layout to that of matrix.h.
#pragma once

#include <cstdint>

#include "base/repacking.h"

namespace quern::vulkan {

/// Up to a superblock of a quantized row, free of its file's layout.
struct Contents {
  uint8_t codes[kSuperblock];
  GroupScale groups[kSuperblock / (kRun / 2)];
};

/// Reads `width` columns from column `first` on. `group` is that of the encoding's scheme.
void read_contents(const Encoding& encoding, int group, const Row& row, int first, int width,
                   Contents& contents);

/// Writes bits [kFrom, kFrom + kWidth) of a run's codes as kWidth words. A word has a byte for
/// each of four adjacent columns, and stacks 8 / kWidth such quads.
template <int kFrom, int kWidth>
void put_field(const uint8_t* codes, uint8_t* words) {
  constexpr uint32_t kMask = 0x01010101U * ((1U << kWidth) - 1);
  constexpr int kQuadsInWord = 8 / kWidth;
  for (int word = 0; word < kWidth; ++word) {
    uint32_t stacked = 0;
    for (int i = 0; i < kQuadsInWord; ++i) {
      const auto quad = read_as<uint32_t>(codes + (word * kQuadsInWord + i) * sizeof(uint32_t));
      stacked |= ((quad >> kFrom) & kMask) << i * kWidth;
    }
    put(words, word, stacked);
  }
}

/// Every value came from this form, so none is rounded. Exponents below 2^-126 become zero.
inline void put_scale(ScaleForm form, uint8_t* array, int index, float value) {
  switch (form) {
    case ScaleForm::f32: return put(array, index, value);
    case ScaleForm::bf16: return put(array, index, to_bf16(value));
    case ScaleForm::exponent:
      return put(array, index, static_cast<uint8_t>(read_as<uint32_t>(&value) >> 23));
    default: return put(array, index, to_f16(value));
  }
}

}  // namespace quern::vulkan
