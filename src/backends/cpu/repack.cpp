#include "backends/cpu/repack.h"

#include <array>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace quern::cpu {
namespace {

// One row's part of one chunk.
struct Piece {
  Row source;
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
  uint32_t stacked[kWidth] = {};
  for (int first = 0; first < kQuadsInRun; first += kWidth) {
    for (int word = 0; word < kWidth; ++word) {
      const auto quad = read_as<uint32_t>(codes + (first + word) * kQuad);
      stacked[word] |= ((quad >> kFrom) & kMask) << first;
    }
  }
  for (int word = 0; word < kWidth; ++word) put(words, (kFrom + word) * lanes, stacked[word]);
}

template <int kBits>
void put_codes(const uint8_t* __restrict codes, int lanes, const Piece& piece) {
  constexpr int kLow = low_field_bits(kBits);
  const int half_bytes = kBits * lanes * kQuad;
  uint8_t* words = piece.chunk + (piece.row < lanes ? piece.row * kQuad
                                                    : half_bytes + (piece.row - lanes) * kQuad);
  for (int column = 0; column < piece.width; column += kRun, words += 2 * half_bytes) {
    put_field<0, kLow>(codes + column, lanes, words);
    if constexpr (kBits > kLow) put_field<kLow, kBits - kLow>(codes + column, lanes, words);
  }
}

// Where a piece's scales go, as layout.h describes them. Each group lies `rows` entries on.
struct ScalePlanes {
  ScalePlanes(const Layout& layout, const Piece& piece)
      : upper(piece.chunk + layout.code_bytes(piece.width)),
        scales(upper + layout.upper_scale_bytes()),
        offsets(scales + layout.scale_bytes(piece.width)),
        rows(layout.panel_rows()) {}

  uint8_t* upper;
  uint8_t* scales;
  uint8_t* offsets;
  int rows;
};

void put_steps(const Encoding& encoding, Scheme scheme, Piece piece, ScalePlanes planes) {
  const GroupScale units = read_scale(encoding, piece.source, piece.first);
  put(planes.upper, piece.row, to_f16(units.scale));
  if (scheme.has_offset) put(planes.upper, planes.rows + piece.row, to_f16(units.offset));
  for (int column = 0, index = piece.row; column < kChunk;
       column += scheme.group, index += planes.rows) {
    const GroupScale group = read_scale(encoding, piece.source, piece.first + column);
    planes.scales[index] = static_cast<uint8_t>(group.scale_step);
    if (steps_share_a_byte(scheme)) {
      planes.scales[index] |= static_cast<uint8_t>(group.offset_step << 4);
    } else if (scheme.has_offset) {
      planes.offsets[index] = static_cast<uint8_t>(group.offset_step);
    }
  }
}

// Exponents below 2^-126 become zero.
void put_exponents(const Encoding& encoding, Piece piece, ScalePlanes planes) {
  for (int run = 0; run < piece.width / kRun; ++run) {
    const float scale = read_scale(encoding, piece.source, piece.first + run * kRun).scale;
    planes.scales[run * planes.rows + piece.row] =
        static_cast<uint8_t>(read_as<uint32_t>(&scale) >> 23);
  }
}

// Floats keep their bits. A GGUF block starts with its scale, and then any offset.
template <typename Bits>
void put_floats(Type type, Scheme scheme, Piece piece, ScalePlanes planes) {
  const bool in_blocks = type != Type::affine;
  const int64_t stride = in_blocks ? block_bytes(type) : sizeof(Bits);
  const uint8_t* scales = in_blocks ? piece.source.codes : piece.source.scales;
  const uint8_t* offsets = in_blocks ? scales + sizeof(Bits) : piece.source.offsets;
  int64_t at = piece.first / scheme.group * stride;
  for (int column = 0, index = piece.row; column < piece.width;
       column += scheme.group, index += planes.rows, at += stride) {
    put(planes.scales, index, read_as<Bits>(scales + at));
    if (scheme.has_offset) put(planes.offsets, index, read_as<Bits>(offsets + at));
  }
}

// Puts a piece's scales in their places, and reads its codes as a byte each. Compiled for each
// type, so that the readers' switches fold away.
template <Type kType>
[[gnu::flatten]] void take_apart(const Encoding& stored, const Layout& layout, const Piece& piece,
                                 uint8_t* codes) {
  Encoding encoding = stored;
  encoding.type = kType;
  // Unsigned and unrolled, so that a run's place in its superblock is a constant.
  const unsigned first_run = static_cast<unsigned>(piece.first) / kChunk * (kChunk / kRun);
#pragma GCC unroll 8
  for (int run = 0; run < kChunk / kRun; ++run) {
    if (run * kRun == piece.width) break;
    uint8_t own[kRun];  // cannot overlap the source, so the loops that fill it vectorize
    read_codes(encoding, piece.source, static_cast<int>(first_run) + run, own);
    std::memcpy(codes + run * kRun, own, kRun);
  }
  const Scheme scheme = *layout.scheme;
  const ScalePlanes planes(layout, piece);
  switch (scheme.scale_form) {
    case ScaleForm::two_level: return put_steps(encoding, scheme, piece, planes);
    case ScaleForm::exponent: return put_exponents(encoding, piece, planes);
    case ScaleForm::f32: return put_floats<uint32_t>(kType, scheme, piece, planes);
    default: return put_floats<uint16_t>(kType, scheme, piece, planes);
  }
}

// By Type, of which `affine` is the last.
constexpr auto kTakeApart = []<size_t... kTypes>(std::index_sequence<kTypes...>) {
  return std::array{take_apart<static_cast<Type>(kTypes)>...};
}(std::make_index_sequence<static_cast<size_t>(Type::affine) + 1>());

void repack_piece(const Weight& weight, const Layout& layout, const Piece& piece) {
  if (!layout.scheme) return repack_floats(weight, layout, piece);
  uint8_t codes[kChunk];
  kTakeApart[static_cast<size_t>(weight.encoding.type)](weight.encoding, layout, piece, codes);
  switch (layout.scheme->bits) {
    case 2: return put_codes<2>(codes, layout.lanes, piece);
    case 3: return put_codes<3>(codes, layout.lanes, piece);
    case 4: return put_codes<4>(codes, layout.lanes, piece);
    case 5: return put_codes<5>(codes, layout.lanes, piece);
    case 6: return put_codes<6>(codes, layout.lanes, piece);
    default: return put_codes<8>(codes, layout.lanes, piece);
  }
}

void prefetch(const uint8_t* first, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(first + at, 0, 2);
}

// A chunk at a time, so that its bytes stay in the first cache while the rows fill it.
void repack_rows(const Weight& weight, const Layout& layout, std::span<const Row> sources,
                 int first_row, uint8_t* chunk) {
  const int chunk_bytes = layout.chunk_bytes(kChunk);
  const int64_t piece_bytes = row_size(weight.encoding, kChunk).codes;
  const int row_share = chunk_bytes / layout.panel_rows();
  int64_t in_next_panel = layout.panel_rows() * weight.codes.row_stride;
  for (int first = 0; first < layout.columns; first += kChunk) {
    int row = first_row;
    for (const Row& source : sources) {
      prefetch(source.codes + in_next_panel, piece_bytes);
      prefetch(chunk + chunk_bytes + row * row_share, row_share);
      repack_piece(weight, layout, {source, first, layout.chunk_width(first), row++, chunk});
    }
    chunk += chunk_bytes;
    in_next_panel += piece_bytes;
  }
}

}  // namespace

void repack_panel(const Weight& weight, int64_t matrix, int64_t first_row, const Layout& layout,
                  uint8_t* panel) {
  const auto rows =
      static_cast<int>(std::min<int64_t>(layout.panel_rows(), weight.rows - first_row));
  // A converted row lasts only until the next is read.
  const int together = weight.conversion ? 1 : rows;
  std::vector<Row> sources(together);
  for (int row = 0; row < rows; row += together) {
    for (int i = 0; i < together; ++i) sources[i] = weight.row(matrix, first_row + row + i);
    repack_rows(weight, layout, sources, row, panel);
  }
}

float repacked_multiplier(const Encoding& encoding) {
  if (is_float(encoding.type)) return encoding.multiplier;
  return scheme_of(encoding).codebook == Codebook::fp4 ? 0.5F : 1;
}

}  // namespace quern::cpu
