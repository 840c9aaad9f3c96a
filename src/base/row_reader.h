// The byte layout of every encoding, stated once for the host and the GPU.
#pragma once

#include <cstdint>

#include "base/encoding.h"
#include "base/numeric.h"

namespace quern {

/// Where one row starts in each plane. Nothing is aligned.
struct Row {
  const uint8_t* codes = nullptr;
  const uint8_t* scales = nullptr;
  const uint8_t* offsets = nullptr;
};

/// A group's scale is `scale * scale_step` and its offset `offset * offset_step`. The steps are 1
/// except in two-level schemes, where they fit a signed byte and the floats span a superblock.
struct GroupScale {
  float scale = 0;
  float offset = 0;
  int scale_step = 1;
  int offset_step = 1;
};

/// The size of one float or one GGUF block.
QUERN_SHARED constexpr int block_bytes(Type type) {
  switch (type) {
    case Type::f32: return 4;
    case Type::f16:
    case Type::bf16: return 2;
    case Type::f8_e4m3: return 1;
    case Type::q4_0:
    case Type::iq4_nl: return 18;
    case Type::q4_1: return 20;
    case Type::q5_0: return 22;
    case Type::q5_1: return 24;
    case Type::q8_0: return 34;
    case Type::q2_k: return 84;
    case Type::q3_k: return 110;
    case Type::q4_k: return 144;
    case Type::q5_k: return 176;
    case Type::q6_k: return 210;
    case Type::iq4_xs: return 136;
    case Type::mxfp4_gguf: return 17;
    default: return 0;
  }
}

QUERN_SHARED float read_float(Type type, const uint8_t* data, int64_t index) {
  if (type == Type::f32) return read_as<float>(data + 4 * index);
  const auto bits = read_as<uint16_t>(data + 2 * index);
  return type == Type::f16 ? from_f16(bits) : from_bf16(bits);
}

/// 2^(byte - 127).
QUERN_SHARED float from_exponent(int byte) {
  if (byte < -22) return 0;
  const uint32_t bits = byte > 0 ? static_cast<uint32_t>(byte) << 23 : 0x00400000U >> -byte;
  return read_as<float>(&bits);
}

QUERN_SHARED float code_value(const Scheme& scheme, int code) {
  switch (scheme.codebook) {
    case Codebook::fp4: {  // the constant lists twice each magnitude, a nibble each
      const float magnitude = static_cast<float>((0xc8643210U >> 4 * (code & 7)) & 15U) / 2;
      return code < 8 ? magnitude : -magnitude;
    }
    case Codebook::nonlinear: {  // -127 -104 -83 -65 -49 -35 -22 -10, 1 13 25 38 53 69 89 113
      const uint64_t half = code < 8 ? 0xf6eaddcfbfad9881ULL : 0x7159453526190d01ULL;
      return static_cast<int8_t>(half >> 8 * (code & 7));
    }
    default: return static_cast<float>(code - scheme.zero);
  }
}

namespace detail {

// Weight k in the low nibble of byte k, weight k + 16 in the high one.
QUERN_SHARED void read_split_nibbles(const uint8_t* bytes, uint8_t* codes) {
  for (int k = 0; k < 16; ++k) {
    codes[k] = bytes[k] & 15;
    codes[k + 16] = bytes[k] >> 4;
  }
}

// The same field of 32 bytes.
QUERN_SHARED void read_field(const uint8_t* bytes, int shift, int mask, uint8_t* codes) {
  for (int k = 0; k < kRun; ++k) codes[k] = static_cast<uint8_t>((bytes[k] >> shift) & mask);
}

QUERN_SHARED void add_field(const uint8_t* bytes, int shift, int mask, int above, uint8_t* codes) {
  for (int k = 0; k < kRun; ++k)
    codes[k] |= static_cast<uint8_t>(((bytes[k] >> shift) & mask) << above);
}

QUERN_SHARED void read_bit_stream(const uint8_t* bytes, int bits, uint8_t* codes) {
  if (bits == 4) {  // the common width, in a form that compilers vectorize
    for (int k = 0; k < 16; ++k) {
      codes[2 * k] = bytes[k] & 15;
      codes[2 * k + 1] = bytes[k] >> 4;
    }
    return;
  }
  for (int first = 0; first < kRun; first += 8, bytes += bits) {
    uint64_t word = 0;
    for (int i = 0; i < bits; ++i) word |= uint64_t{bytes[i]} << 8 * i;
    for (int k = 0; k < 8; ++k)
      codes[first + k] = static_cast<uint8_t>((word >> bits * k) & ((1U << bits) - 1));
  }
}

}  // namespace detail

/// The unsigned codes of weights [32 run, 32 run + 32) of a quantized row.
QUERN_SHARED void read_codes(const Encoding& encoding, const Row& row, int run, uint8_t* codes) {
  const int size = block_bytes(encoding.type);
  const uint8_t* block = row.codes + int64_t{run} * size;
  const uint8_t* super = row.codes + int64_t{run / 8} * size;
  const int part = run % 8;
  switch (encoding.type) {
    case Type::q4_0:
    case Type::q4_1:
    case Type::iq4_nl:
    case Type::mxfp4_gguf: detail::read_split_nibbles(block + size - 16, codes); break;
    case Type::q5_0:
    case Type::q5_1: {
      detail::read_split_nibbles(block + size - 16, codes);
      const auto fifth = read_as<uint32_t>(block + size - 20);
      for (int k = 0; k < kRun; ++k) codes[k] |= static_cast<uint8_t>(((fifth >> k) & 1U) << 4);
      break;
    }
    case Type::q8_0:
      for (int k = 0; k < kRun; ++k) codes[k] = block[2 + k] ^ 0x80;
      break;
    case Type::q2_k: detail::read_field(super + 16 + part / 4 * 32, part % 4 * 2, 3, codes); break;
    case Type::q3_k:
      detail::read_field(super + 32 + part / 4 * 32, part % 4 * 2, 3, codes);
      detail::add_field(super, part, 1, 2, codes);
      break;
    case Type::q4_k:
    case Type::q5_k:
      detail::read_field(super + size - 128 + part / 2 * 32, part % 2 * 4, 15, codes);
      if (encoding.type == Type::q5_k) detail::add_field(super + 16, part, 1, 4, codes);
      break;
    case Type::q6_k:
      detail::read_field(super + part / 4 * 64 + part % 2 * 32, part % 4 / 2 * 4, 15, codes);
      detail::add_field(super + 128 + part / 4 * 32, part % 4 * 2, 3, 4, codes);
      break;
    case Type::iq4_xs: detail::read_split_nibbles(super + 8 + part * 16, codes); break;
    default: {
      const int bits = encoding.type == Type::affine ? encoding.bits : 4;
      detail::read_bit_stream(row.codes + int64_t{run} * 4 * bits, bits, codes);
    }
  }
}

/// The scale of the group that holds `column` in a quantized row.
QUERN_SHARED GroupScale read_scale(const Encoding& encoding, const Row& row, int column) {
  const int size = block_bytes(encoding.type);
  const uint8_t* block = row.codes + int64_t{column / kRun} * size;
  const uint8_t* super = row.codes + int64_t{column / kSuperblock} * size;
  const int g16 = column % kSuperblock / 16;
  const int g32 = g16 / 2;
  const auto half = [](const uint8_t* at) { return read_float(Type::f16, at, 0); };
  switch (encoding.type) {
    case Type::q4_1:
    case Type::q5_1: return {half(block), half(block + 2)};
    case Type::q2_k: return {half(super + 80), -half(super + 82), super[g16] & 15, super[g16] >> 4};
    case Type::q3_k: {
      const int low = (super[96 + g16 % 8] >> g16 / 8 * 4) & 15;
      const int high = (super[104 + g16 % 4] >> g16 / 4 * 2) & 3;
      return {half(super + 108), 0, (low | high << 4) - 32};
    }
    case Type::q4_k:
    case Type::q5_k: {  // eight pairs of 6-bit steps in twelve bytes
      const uint8_t* steps = super + 4 + g32 % 4;
      if (g32 < 4) return {half(super), -half(super + 2), steps[0] & 63, steps[4] & 63};
      return {half(super), -half(super + 2), (steps[8] & 15) | (steps[0] >> 6) << 4,
              (steps[8] >> 4) | (steps[4] >> 6) << 4};
    }
    case Type::q6_k: return {half(super + 208), 0, static_cast<int8_t>(super[192 + g16])};
    case Type::iq4_xs: {
      const int low = (super[4 + g32 / 2] >> g32 % 2 * 4) & 15;
      const int high = (read_as<uint16_t>(super + 2) >> g32 * 2) & 3;
      return {half(super), 0, (low | high << 4) - 32};
    }
    case Type::mxfp4_gguf: return {from_exponent(block[0])};
    case Type::mxfp4: return {from_exponent(row.scales[column / kRun] - encoding.exponent_excess)};
    case Type::affine:
      return {read_float(encoding.scale_type, row.scales, column / encoding.group),
              read_float(encoding.scale_type, row.offsets, column / encoding.group)};
    default: return {half(block)};
  }
}

}  // namespace quern
