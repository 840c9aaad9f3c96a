#include "backends/cpu/repack.h"

#include <cstring>

namespace quern::cpu {
namespace {

template <typename T>
void put(uint8_t* array, int index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

// One row's part of one chunk.
struct Piece {
  Row source;
  int first;  // column
  int width;
  int row;  // within the panel
  uint8_t* chunk;
};

void repack_floats(const Weight& weight, const Layout& layout, Piece piece) {
  const Type type = weight.encoding.type;
  const int rows = layout.panel_rows();
  const int64_t stride = weight.column_step * block_bytes(type);
  const uint8_t* source = piece.source.codes + piece.first * stride;
  int column = 0;
  if (type == Type::bf16 && weight.column_step == 1) {
    for (; column + 1 < piece.width; column += 2) {
      put(piece.chunk, column / 2 * rows + piece.row, read_as<uint32_t>(source + column * stride));
    }
  }
  for (; column < piece.width; ++column) {
    const uint8_t* element = source + column * stride;
    if (layout.float_type == Type::bf16) {
      put(piece.chunk, bf16_index(rows, piece.row, column),
          type == Type::f32 ? to_bf16(read_as<float>(element)) : read_as<uint16_t>(element));
    } else if (type == Type::f16) {
      put(piece.chunk, column * rows + piece.row, read_as<uint16_t>(element));
    } else {
      put(piece.chunk, column * rows + piece.row, read_as<uint32_t>(element));
    }
  }
}

// Writes bits [kFrom, kFrom + kWidth) of a run's codes as one lane's words kFrom and up.
template <int kFrom, int kWidth>
void put_field(const uint8_t* codes, int lanes, uint8_t* words) {
  constexpr uint32_t kMask = 0x01010101U * ((1U << kWidth) - 1);
  constexpr int kQuadsInWord = 8 / kWidth;
  for (int word = 0; word < kWidth; ++word) {
    uint32_t stacked = 0;
    for (int i = 0; i < kQuadsInWord; ++i) {
      const auto quad = read_as<uint32_t>(codes + (word * kQuadsInWord + i) * kQuad);
      stacked |= ((quad >> kFrom) & kMask) << i * kWidth;
    }
    put(words, (kFrom + word) * lanes, stacked);
  }
}

template <int kBits>
void repack_codes(Encoding encoding, int lanes, Piece piece) {
  constexpr int kLow = low_field_bits(kBits);
  const int half_bytes = kBits * lanes * kQuad;
  uint8_t* words = piece.chunk + piece.row / lanes * half_bytes + piece.row % lanes * kQuad;
  for (int column = 0; column < piece.width; column += kRun, words += 2 * half_bytes) {
    uint8_t codes[kRun];
    read_codes(encoding, piece.source, (piece.first + column) / kRun, codes);
    put_field<0, kLow>(codes, lanes, words);
    if constexpr (kBits > kLow) put_field<kLow, kBits - kLow>(codes, lanes, words);
  }
}

// Every value came from this form, so none is rounded.
void put_scale(ScaleForm form, uint8_t* array, int index, float value) {
  switch (form) {
    case ScaleForm::f32: return put(array, index, value);
    case ScaleForm::bf16: return put(array, index, to_bf16(value));
    case ScaleForm::exponent:
      return put(array, index, static_cast<uint8_t>(read_as<uint32_t>(&value) >> 23));
    default: return put(array, index, to_f16(value));
  }
}

void repack_scales(Encoding encoding, const Layout& layout, Piece piece) {
  const Scheme scheme = *layout.scheme;
  const int rows = layout.panel_rows();
  uint8_t* upper = piece.chunk + layout.code_bytes(piece.width);
  uint8_t* scales = upper + layout.upper_scale_bytes();
  uint8_t* offsets = scales + layout.scale_bytes(piece.width);
  for (int column = 0, index = piece.row; column < piece.width;
       column += scheme.group, index += rows) {
    const GroupScale group = read_scale(encoding, piece.source, piece.first + column);
    if (scheme.scale_form != ScaleForm::two_level) {
      put_scale(scheme.scale_form, scales, index, group.scale);
      if (scheme.has_offset) put_scale(scheme.scale_form, offsets, index, group.offset);
      continue;
    }
    if (column == 0) put(upper, piece.row, to_f16(group.scale));
    if (column == 0 && scheme.has_offset) put(upper, rows + piece.row, to_f16(group.offset));
    scales[index] = static_cast<uint8_t>(group.scale_step);
    if (steps_share_a_byte(scheme)) {
      scales[index] |= static_cast<uint8_t>(group.offset_step << 4);
    } else if (scheme.has_offset) {
      offsets[index] = static_cast<uint8_t>(group.offset_step);
    }
  }
}

void repack_piece(const Weight& weight, const Layout& layout, const Piece& piece) {
  if (!layout.scheme) return repack_floats(weight, layout, piece);
  repack_scales(weight.encoding, layout, piece);
  switch (layout.scheme->bits) {
    case 2: return repack_codes<2>(weight.encoding, layout.lanes, piece);
    case 3: return repack_codes<3>(weight.encoding, layout.lanes, piece);
    case 4: return repack_codes<4>(weight.encoding, layout.lanes, piece);
    case 5: return repack_codes<5>(weight.encoding, layout.lanes, piece);
    case 6: return repack_codes<6>(weight.encoding, layout.lanes, piece);
    default: return repack_codes<8>(weight.encoding, layout.lanes, piece);
  }
}

}  // namespace

void repack_panel(const Weight& weight, int64_t matrix, int64_t first_row, const Layout& layout,
                  uint8_t* panel) {
  const int64_t rows = std::min<int64_t>(layout.panel_rows(), weight.rows - first_row);
  const int full_chunk = layout.chunk_bytes(kChunk);
  for (int row = 0; row < rows; ++row) {
    const Row source = weight.row(matrix, first_row + row);
    uint8_t* chunk = panel;
    for (int first = 0; first < layout.columns; first += kChunk, chunk += full_chunk) {
      repack_piece(weight, layout, {source, first, layout.chunk_width(first), row, chunk});
    }
  }
}

float repacked_multiplier(const Encoding& encoding) {
  if (is_float(encoding.type)) return encoding.multiplier;
  return scheme_of(encoding).codebook == Codebook::fp4 ? 0.5F : 1;
}

}  // namespace quern::cpu
