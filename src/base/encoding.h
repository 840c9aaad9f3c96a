#pragma once

#include <cstdint>
#include <string>

namespace quern {

/// How a row of weights is laid out in a file.
enum class Type : uint8_t {
  f32,
  f16,
  bf16,
  // GGUF blocks, which hold their scales beside their codes.
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  mxfp4_gguf,
  // Codes as a little-endian bit stream, with scales (and offsets) in planes of their own.
  mxfp4,
  affine,
  // One-byte floats. They are only stored: a loader presents them converted.
  f8_e4m3,
};

struct Encoding {
  Type type = Type::f32;
  int bits = 0;                  // affine: 2, 3, 4, 5, 6 or 8
  int group = 0;                 // affine: 32, 64 or 128 weights to a scale
  Type scale_type = Type::bf16;  // affine: the float type of scales and offsets
  int exponent_excess = 0;       // mxfp4: what the file added to each scale byte
  float multiplier = 1;          // floats: a power of two that undoes a scaling in the file

  bool operator==(const Encoding&) const = default;
};

constexpr bool is_float(Type type) {
  return type == Type::f32 || type == Type::f16 || type == Type::bf16;
}

/// Quantized rows are read in runs of this many weights; every block is a whole number of runs.
constexpr int kRun = 32;
/// The span of the upper scale in a two-level scheme.
constexpr int kSuperblock = 256;

enum class Codebook : uint8_t {
  linear,     // code - zero
  fp4,        // E2M1: a sign bit over 0, 0.5, 1, 1.5, 2, 3, 4, 6
  nonlinear,  // the sixteen integers of IQ4
};

enum class ScaleForm : uint8_t {
  f16,
  bf16,
  f32,
  exponent,   // a power of two, stored as one biased byte
  two_level,  // an f16 for each superblock, times a signed byte for each group
};

/// What all quantized encodings have in common: weight = scale * value(code) + offset, with one
/// scale and offset for each group of a row. Backends repack from this description, so they need
/// not know the file layouts.
struct Scheme {
  int bits = 0;
  int group = kRun;
  int zero = 0;
  Codebook codebook = Codebook::linear;
  ScaleForm scale_form = ScaleForm::f16;
  bool has_offset = false;  // in the same form as the scale

  bool operator==(const Scheme&) const = default;
};

/// The scheme of a quantized encoding.
Scheme scheme_of(const Encoding& encoding);

/// A row's length must be a multiple of this.
int block_size(const Encoding& encoding);

/// The bytes of one row in each plane. Floats and GGUF blocks use `codes` alone.
struct RowSize {
  int64_t codes = 0;
  int64_t scales = 0;
  int64_t offsets = 0;

  int64_t total() const { return codes + scales + offsets; }
};
RowSize row_size(const Encoding& encoding, int64_t columns);

/// The name that users know: "BF16", "Q4_K", "MXFP4", "affine 4-bit/64".
std::string to_string(const Encoding& encoding);

}  // namespace quern
