#include "backends/vulkan/matrix.h"

#include <algorithm>
#include <cstring>

#include "backends/vulkan/contents.h"
#include "backends/vulkan/dispatch.h"

namespace quern::vulkan {
namespace {

bool is_two_level(const Scheme& scheme) {
  return scheme.scale_form == ScaleForm::two_level;
}

// The columns that one float scale spans.
int scale_span(const Scheme& scheme) {
  return is_two_level(scheme) ? kSuperblock : scheme.group;
}

// Of one row's scale and offset.
int scale_bytes(const Scheme& scheme) {
  const int one = is_two_level(scheme) ? 2 : scale_size(scheme.scale_form);
  return scheme.has_offset ? 2 * one : one;
}

// Of one row's run: a step for each half, or for the scale and the offset, or for the scale alone.
int step_bytes(const Scheme& scheme) {
  if (!is_two_level(scheme)) return 0;
  return scheme.group < kRun || scheme.has_offset ? 2 : 1;
}

void pack_floats(const Weight& weight, const Row& source, Type type, uint8_t* row) {
  const Encoding& stored = weight.encoding;
  if (stored.type == type && stored.multiplier == 1 && weight.column_step == 1) {
    std::memcpy(row, source.codes, weight.columns * block_bytes(type));
    return;
  }
  for (int column = 0; column < weight.columns; ++column) {
    const float value =
        read_float(stored.type, source.codes, column * weight.column_step) * stored.multiplier;
    if (type == Type::f32) {
      put(row, column, value);
    } else {
      put(row, column, type == Type::f16 ? to_f16(value) : to_bf16(value));
    }
  }
}

template <int kBits>
void put_codes(const uint8_t* codes, int runs, int row, uint8_t* target) {
  constexpr int kWord = sizeof(uint32_t);
  constexpr int kLow = std::min(low_field_bits(kBits), 4);
  constexpr int kHigh = kBits - kLow;
  for (int run = 0; run < runs; ++run, codes += kRun, target += kTileRows * kBits * kWord) {
    uint8_t* low = target + row * kLow * kWord;
    uint8_t* high = target + (kTileRows * kLow + row * kHigh) * kWord;
    if constexpr (kBits == 8) {
      for (int word = 0; word < 4; ++word) {
        put(low, word, read_as<uint32_t>(codes + word * kWord) ^ 0x80808080U);
        put(high, word, read_as<uint32_t>(codes + (4 + word) * kWord) ^ 0x80808080U);
      }
    } else {
      put_field<0, kLow>(codes, low);
      if constexpr (kHigh > 0) put_field<kLow, kHigh>(codes, high);
    }
  }
}

void put_codes(int bits, const uint8_t* codes, int runs, int row, uint8_t* target) {
  switch (bits) {
    case 2: return put_codes<2>(codes, runs, row, target);
    case 3: return put_codes<3>(codes, runs, row, target);
    case 4: return put_codes<4>(codes, runs, row, target);
    case 5: return put_codes<5>(codes, runs, row, target);
    case 6: return put_codes<6>(codes, runs, row, target);
    default: return put_codes<8>(codes, runs, row, target);
  }
}

void put_scales(const Scheme& scheme, const GroupScale* groups, int count, uint8_t* target) {
  for (int index = 0; index < count; ++index, target += kTileRows * scale_bytes(scheme)) {
    put_scale(scheme.scale_form, target, 0, groups[index].scale);
    if (scheme.has_offset) put_scale(scheme.scale_form, target, 1, groups[index].offset);
  }
}

// For one superblock.
void put_steps(const Scheme& scheme, const GroupScale* groups, uint8_t* target) {
  for (int run = 0; run < kSuperblock / kRun; ++run, target += kTileRows * step_bytes(scheme)) {
    uint8_t* next = target;
    for (int column = 0; column < kRun; column += scheme.group, ++groups) {
      const int above = steps_share_a_byte(scheme) ? groups->offset_step << 4 : 0;
      *next++ = static_cast<uint8_t>(groups->scale_step | above);
      if (scheme.has_offset && !steps_share_a_byte(scheme))
        *next++ = static_cast<uint8_t>(groups->offset_step);
    }
  }
}

}  // namespace

MatrixLayout::MatrixLayout(const Weight& weight, bool keep_f32)
    : float_type_(weight.encoding.type), columns_(static_cast<int>(weight.columns)) {
  if (!is_float(weight.encoding.type)) scheme_ = scheme_of(weight.encoding);
  if (float_type_ == Type::f32 && !keep_f32) float_type_ = Type::bf16;
}

int MatrixLayout::steps_start() const {
  if (!scheme_) return scales_start();
  return scales_start() + kTileRows * (columns_ / scale_span(*scheme_)) * scale_bytes(*scheme_);
}

int MatrixLayout::tile_bytes() const {
  constexpr int kSector = 32;
  return round_up(steps_start() + (scheme_ ? kTileRows * runs() * step_bytes(*scheme_) : 0),
                  kSector);
}

std::vector<uint32_t> MatrixLayout::constants() const {
  const ScaleForm form = scheme_of({.type = Type::affine, .scale_type = float_type_}).scale_form;
  const Scheme scheme = scheme_.value_or(Scheme{.bits = bits(), .group = 0, .scale_form = form});
  return vulkan::constants(scheme.bits, scheme.group, scheme.zero, scheme.codebook,
                           scheme.scale_form, scheme.has_offset);
}

void MatrixLayout::pack_row(const Weight& weight, int64_t matrix, int64_t row, int64_t place,
                            uint8_t* tiles) const {
  const Row source = weight.row(matrix, row);
  uint8_t* tile = tiles + place / kTileRows * tile_bytes();
  const auto lane = static_cast<int>(place % kTileRows);
  if (!scheme_) {
    const int row_bytes = tile_bytes() / kTileRows;
    const int used = columns_ * block_bytes(float_type_);
    pack_floats(weight, source, float_type_, tile + lane * row_bytes);
    std::memset(tile + lane * row_bytes + used, 0, row_bytes - used);
    return;
  }
  const Scheme scheme = *scheme_;
  const int span = scale_span(scheme);
  uint8_t* scales = tile + scales_start() + lane * scale_bytes(scheme);
  uint8_t* steps = tile + steps_start() + lane * step_bytes(scheme);
  Contents contents;
  for (int first = 0; first < columns_; first += kSuperblock) {
    const int width = std::min(kSuperblock, columns_ - first);
    read_contents(weight.encoding, scheme.group, source, first, width, contents);
    put_codes(scheme.bits, contents.codes, width / kRun, lane,
              tile + kTileRows * first / 8 * scheme.bits);
    put_scales(scheme, contents.groups, width / span,
               scales + first / span * kTileRows * scale_bytes(scheme));
    if (is_two_level(scheme))
      put_steps(scheme, contents.groups, steps + first / kRun * kTileRows * step_bytes(scheme));
  }
}

const RowPacking kPackedRows{
    [](const Weight& table, int64_t rows) { return MatrixLayout(table, true).bytes(rows); },
    [](const Weight& table, int64_t id, int64_t place, uint8_t* rows) {
      MatrixLayout(table, true).pack_row(table, 0, id, place, rows);
    }};

}  // namespace quern::vulkan
