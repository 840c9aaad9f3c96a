// How a matrix lies in memory once it has been repacked.
//
// Each row has a lane of its own, so that a product needs no sums across lanes. A panel is the rows
// of two vectors, and is stored as one stream of chunks of 256 columns.
//
// A float chunk is [column][row], except that bf16 is [column pair][row][2].
//
// A quantized chunk holds its codes as [run][vector][word][lane], then its scales as [group][row],
// then its offsets likewise. A word is four bytes, one for each column of a quad. Codes are cut
// into a low field of 2, 4 or 8 bits and a high field of the rest; a field of w bits takes w words,
// and word i stacks quads i, i + w, i + 2w... from its low bits up, as GGUF does with its nibbles.
// Two-level schemes store an f16 scale and offset for each row, then byte steps in place of the
// scales and offsets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/repacking.h"

namespace quern::cpu {

constexpr int kChunk = kSuperblock;
constexpr int kSmallestGroup = kRun / 2;
/// The columns that one lane of an integer dot product sums.
constexpr int kQuad = 4;
constexpr int kQuadsInRun = kRun / kQuad;

struct Layout {
  int lanes = 0;
  int columns = 0;
  std::optional<Scheme> scheme;  // floats have none
  Type float_type = Type::bf16;

  bool operator==(const Layout&) const = default;

  int panel_rows() const { return 2 * lanes; }
  /// The columns of the chunk that starts at column `first`.
  int chunk_width(int first) const { return std::min(kChunk, columns - first); }

  int code_bytes(int width) const {
    const int row =
        scheme ? width / 8 * scheme->bits : round_up(width, 2) * block_bytes(float_type);
    return panel_rows() * row;
  }
  /// The floats that come before a two-level scheme's steps.
  int upper_scale_bytes() const {
    if (scheme->scale_form != ScaleForm::two_level) return 0;
    return panel_rows() * (scheme->has_offset ? 4 : 2);
  }
  /// Groups are powers of two, and kernels cannot afford a division for each chunk.
  int group_shift() const { return std::countr_zero(static_cast<unsigned>(scheme->group)); }
  int scale_bytes(int width) const {
    return panel_rows() * (width >> group_shift()) * scale_size(scheme->scale_form);
  }
  int chunk_bytes(int width) const {
    if (!scheme || width == 0) return code_bytes(width);
    const int planes = scheme->has_offset && !steps_share_a_byte(*scheme) ? 2 : 1;
    return code_bytes(width) + upper_scale_bytes() + planes * scale_bytes(width);
  }
  int64_t panel_bytes() const {
    const int64_t bytes =
        int64_t{columns / kChunk} * chunk_bytes(kChunk) + chunk_bytes(columns % kChunk);
    return round_up<int64_t>(bytes, kQuad * lanes);
  }
};

/// Where a bf16 panel keeps an element, in elements.
constexpr int bf16_index(int panel_rows, int row, int column) {
  return (column / 2 * panel_rows + row) * 2 + column % 2;
}

}  // namespace quern::cpu
