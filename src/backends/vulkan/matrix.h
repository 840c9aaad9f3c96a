// The one layout in which the device keeps matrices, for decode, prefill and lookup alike.
// shaders/matrix.glsl reads it.
//
// A matrix is a run of tiles of eight rows. A float tile is just those rows, padded with zeros to
// whole runs of 32 columns.
//
// A quantized tile interleaves its rows, so that eight lanes read one line of memory. First come
// the codes as [run][field][row][word]. A word is four bytes, one for each column of a quad. Codes
// are cut into a low field of 2 or 4 bits and a high field of the rest; a field of w bits takes w
// words, and each word stacks 8 / w quads from its low bits up. Codes of 8 bits are signed, and
// their two fields are the halves of the run. Then come the scales as [group][row][scale, offset],
// and in two-level schemes, where those span a superblock, the steps as [run][row][byte].
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/gpu/step_input.h"
#include "backends/vulkan/shaders/products.h"
#include "base/weight.h"

namespace quern::vulkan {

constexpr int tiles_for(int64_t rows) {
  return static_cast<int>(ceil_div<int64_t>(rows, kTileRows));
}

class MatrixLayout {
 public:
  MatrixLayout(const Weight& weight, bool keep_f32);

  bool is_quantized() const { return scheme_.has_value(); }
  int bits() const { return scheme_ ? scheme_->bits : 8 * block_bytes(float_type_); }
  /// Whether the weights are kept as floats of this type.
  bool holds(Type type) const { return !scheme_ && float_type_ == type; }
  /// Of a row, as shaders load it: runs, or eight floats.
  int pieces() const { return ceil_div(columns_, scheme_ ? kRun : 8); }
  int tile_bytes() const;
  int64_t bytes(int64_t rows) const { return int64_t{tiles_for(rows)} * tile_bytes(); }

  Matrix matrix_at(const uint8_t* data, int tiles) const {
    return {data, tiles, columns_, tile_bytes(), scales_start(), steps_start()};
  }
  /// The specialization constants of shaders/matrix.glsl.
  std::vector<uint32_t> constants() const;

  /// Writes a row of one of `weight`'s matrices as row `place` of the tiles at `tiles`.
  void pack_row(const Weight& weight, int64_t matrix, int64_t row, int64_t place,
                uint8_t* tiles) const;

 private:
  int runs() const { return ceil_div(columns_, kRun); }
  int scales_start() const { return kTileRows * runs() * kRun / 8 * bits(); }
  int steps_start() const;

  std::optional<Scheme> scheme_;
  Type float_type_;
  int columns_;
};

/// A mapped table's rows come as a matrix of their own, in which F32 is kept.
extern const RowPacking kPackedRows;

}  // namespace quern::vulkan
