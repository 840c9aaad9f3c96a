#include "backends/cpu/repack.h"

#include <array>
#include <cstring>
#include <utility>

namespace quern::cpu {
namespace {

template <typename T>
void put(uint8_t* array, int index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

// One row's part of one chunk.
struct Piece {
  const Row& source;
  int first;  // column
  int width;
  int row;  // within the panel
  uint8_t* chunk;
};

void repack_floats(const Weight& weight, const Layout& layout, const Piece& __restrict piece) {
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

// A quantized piece, free of its file's layout.
struct Contents {
  uint8_t codes[kChunk];
  GroupScale groups[kChunk / kSmallestGroup];
};

// Compiled for each type, so that the readers' switches fold away.
template <Type kType>
[[gnu::flatten]] void read_contents(const Encoding& stored, int group, const Piece& piece,
                                    Contents& __restrict contents) {
  Encoding encoding = stored;
  encoding.type = kType;
  for (int column = 0; column < piece.width; column += kRun) {
    read_codes(encoding, piece.source, (piece.first + column) / kRun, contents.codes + column);
  }
  for (int index = 0; index * group < piece.width; ++index) {
    contents.groups[index] = read_scale(encoding, piece.source, piece.first + index * group);
  }
}

// By Type, of which `affine` is the last.
constexpr auto kReaders = []<size_t... kTypes>(std::index_sequence<kTypes...>) {
  return std::array{read_contents<static_cast<Type>(kTypes)>...};
}(std::make_index_sequence<static_cast<size_t>(Type::affine) + 1>());

template <int kBits>
void put_codes(const uint8_t* codes, int lanes, const Piece& piece) {
  constexpr int kLow = low_field_bits(kBits);
  const int half_bytes = kBits * lanes * kQuad;
  uint8_t* words = piece.chunk + (piece.row < lanes ? piece.row * kQuad
                                                    : half_bytes + (piece.row - lanes) * kQuad);
  for (int column = 0; column < piece.width; column += kRun, words += 2 * half_bytes) {
    put_field<0, kLow>(codes + column, lanes, words);
    if constexpr (kBits > kLow) put_field<kLow, kBits - kLow>(codes + column, lanes, words);
  }
}

// Every value came from this form, so none is rounded. Exponents below 2^-126 become zero.
void put_scale(ScaleForm form, uint8_t* array, int index, float value) {
  switch (form) {
    case ScaleForm::f32: return put(array, index, value);
    case ScaleForm::bf16: return put(array, index, to_bf16(value));
    case ScaleForm::exponent:
      return put(array, index, static_cast<uint8_t>(read_as<uint32_t>(&value) >> 23));
    default: return put(array, index, to_f16(value));
  }
}

void put_scales(const GroupScale* groups, const Layout& layout, const Piece& piece) {
  const Scheme scheme = *layout.scheme;
  const int rows = layout.panel_rows();
  uint8_t* upper = piece.chunk + layout.code_bytes(piece.width);
  uint8_t* scales = upper + layout.upper_scale_bytes();
  uint8_t* offsets = scales + layout.scale_bytes(piece.width);
  for (int column = 0, index = piece.row; column < piece.width;
       column += scheme.group, index += rows) {
    const GroupScale group = *groups++;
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

void repack_piece(const Weight& weight, const Layout& layout, const Piece& piece,
                  Contents& contents) {
  if (!layout.scheme) return repack_floats(weight, layout, piece);
  kReaders[static_cast<size_t>(weight.encoding.type)](weight.encoding, layout.scheme->group, piece,
                                                      contents);
  put_scales(contents.groups, layout, piece);
  switch (layout.scheme->bits) {
    case 2: return put_codes<2>(contents.codes, layout.lanes, piece);
    case 3: return put_codes<3>(contents.codes, layout.lanes, piece);
    case 4: return put_codes<4>(contents.codes, layout.lanes, piece);
    case 5: return put_codes<5>(contents.codes, layout.lanes, piece);
    case 6: return put_codes<6>(contents.codes, layout.lanes, piece);
    default: return put_codes<8>(contents.codes, layout.lanes, piece);
  }
}

}  // namespace

void repack_panel(const Weight& weight, int64_t matrix, int64_t first_row, const Layout& layout,
                  uint8_t* panel) {
  const int64_t rows = std::min<int64_t>(layout.panel_rows(), weight.rows - first_row);
  const int full_chunk = layout.chunk_bytes(kChunk);
  Contents contents;
  for (int row = 0; row < rows; ++row) {
    const Row source = weight.row(matrix, first_row + row);
    uint8_t* chunk = panel;
    for (int first = 0; first < layout.columns; first += kChunk, chunk += full_chunk) {
      repack_piece(weight, layout, {source, first, layout.chunk_width(first), row, chunk},
                   contents);
    }
  }
}

float repacked_multiplier(const Encoding& encoding) {
  if (is_float(encoding.type)) return encoding.multiplier;
  return scheme_of(encoding).codebook == Codebook::fp4 ? 0.5F : 1;
}

}  // namespace quern::cpu
