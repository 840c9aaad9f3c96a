// Reads a matrix of any encoding, as matrix.h lays it out.
#ifndef QUERN_SHADERS_MATRIX_GLSL
#define QUERN_SHADERS_MATRIX_GLSL

// A Scheme. Floats have no group, and their type is given as the form of scales.
layout(constant_id = 0) const uint kBits = 16;
layout(constant_id = 1) const uint kGroup = 0;
layout(constant_id = 2) const int kZero = 0;
layout(constant_id = 3) const uint kCodebook = 0;
layout(constant_id = 4) const uint kForm = 0;
layout(constant_id = 5) const bool kHasOffset = false;

const uint kLinear = 0, kFp4 = 1, kNonlinear = 2;
const uint kF16 = 0, kBf16 = 1, kF32 = 2, kExponent = 3, kTwoLevel = 4;

const uint kRun = 32;
const bool kQuantized = kGroup != 0;
const uint kLowBits = kBits < 4 ? 2 : 4;
const uint kHighBits = kBits - kLowBits;

// A weight is scale * level + offset, where a level is a signed byte.
const int kLevelOfZero = kCodebook == kFp4 ? 12 : kBits == 8 ? kZero - 128 : kZero;
const bool kLevelsHaveOffset = kHasOffset || kLevelOfZero != 0;

// What one thread loads at once: a run of a quantized row, or eight floats. Loading does no
// arithmetic on it, so that a thread can have several on their way.
const uint kPieceColumns = kQuantized ? kRun : 8;
const uint kPieceQuads = kPieceColumns / 4;
struct Piece {
  uvec4 low;
  uvec4 high;
  uvec2 scale;
  uint steps;
};

// For each half of a run.
struct Scales {
  vec2 scale;
  vec2 offset;
};

Address tile_of(Matrix matrix, uint expert, uint row) {
  const uint tile = expert * matrix.tiles + min(row / kTileRows, matrix.tiles - 1);
  return matrix.data + uint64_t(tile) * uint(matrix.tile_bytes);
}

uvec4 load_record(Address array, uint index, uint bytes) {
  if (bytes == 1) return uvec4(ConstBytes(array).at[index], 0, 0, 0);
  if (bytes == 2) return uvec4(ConstShorts(array).at[index], 0, 0, 0);
  if (bytes == 4) return uvec4(ConstUints(array).at[index], 0, 0, 0);
  if (bytes == 8) return uvec4(ConstUvec2s(array).at[index], 0, 0);
  return ConstUvec4s(array).at[index];
}

// `row` is within the tile.
Piece load_piece(Matrix matrix, Address tile, uint row, uint index) {
  Piece piece = Piece(uvec4(0), uvec4(0), uvec2(0), 0);
  if (!kQuantized) {
    const uint first = row * (uint(matrix.tile_bytes) / (kTileRows * 16)) + index * (kBits / 16);
    piece.low = ConstUvec4s(tile).at[first];
    if (kForm == kF32) piece.high = ConstUvec4s(tile).at[first + 1];
    return piece;
  }
  const Address codes = tile + index * (kTileRows * kBits * 4);
  piece.low = load_record(codes, row, kLowBits * 4);
  if (kHighBits > 0) piece.high = load_record(codes + kTileRows * kLowBits * 4, row, kHighBits * 4);

  const uint runs_in_span = kForm == kTwoLevel ? 8 : max(kGroup / kRun, 1);
  const uint scale_bytes = (kForm == kF32 ? 4 : kForm == kExponent ? 1 : 2) * (kHasOffset ? 2 : 1);
  piece.scale = load_record(tile + uint(matrix.scales_start),
                            index / runs_in_span * kTileRows + row, scale_bytes).xy;
  if (kForm == kTwoLevel) {
    piece.steps = load_record(tile + uint(matrix.steps_start), index * kTileRows + row,
                              kGroup < kRun || kHasOffset ? 2 : 1).x;
  }
  return piece;
}

vec2 unpack_floats(uint pair) { return kForm == kBf16 ? unpack_bf16(pair) : unpackHalf2x16(pair); }

Scales scales_of(Piece piece) {
  vec2 stored = unpack_floats(piece.scale.x);
  if (kForm == kF32) stored = uintBitsToFloat(piece.scale);
  if (kForm == kExponent) stored.x = uintBitsToFloat(piece.scale.x << 23);
  if (kCodebook == kFp4) stored.x *= 0.5;
  Scales scales = Scales(stored.xx, kHasOffset ? stored.yy : vec2(0));
  if (kForm == kTwoLevel) {
    const int steps = int(piece.steps);
    const vec2 bytes = vec2(bitfieldExtract(steps, 0, 8), bitfieldExtract(steps, 8, 8));
    if (kBits == 2) {
      scales.scale *= vec2(steps & 15, steps >> 8 & 15);
      scales.offset *= vec2(steps >> 4 & 15, steps >> 12);
    } else {
      scales.scale *= kGroup < kRun ? bytes : bytes.xx;
      if (kHasOffset) scales.offset *= bytes.y;
    }
  }
  if (kLevelOfZero != 0) scales.offset -= scales.scale * float(kLevelOfZero);
  return scales;
}

uint field_of(uvec4 words, uint bits, uint quad) {
  const uint stacked = 8 / bits;
  return words[quad / stacked] >> quad % stacked * bits & 0x01010101u * ((1u << bits) - 1);
}

// Twice the magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12, so a word's eight are found at once.
uint fp4_levels(uint word, uint shift) {
  const uint extra = word & (word >> 2 & 0x11111111u) * 3;
  const uint magnitudes = (word & 0x77777777u) + extra + (extra & extra << 1) >> shift;
  const uint negative = (word >> 3 + shift & 0x01010101u) * 15;
  return 0x0c0c0c0cu + (magnitudes & ~negative & 0x0f0f0f0fu) - (magnitudes & negative);
}

// Looks up four codes at once, by halving the table with each of their bits.
uint nonlinear_levels(uint codes) {
  const int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  uint levels[16];
  [[unroll]] for (uint i = 0; i < 16; ++i) levels[i] = uint(kLevels[i] & 255) * 0x01010101u;
  [[unroll]] for (uint bit = 0; bit < 4; ++bit) {
    const uint odd = (codes >> bit & 0x01010101u) * 255;
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      if (i < 8 >> bit) levels[i] = levels[2 * i] & ~odd | levels[2 * i + 1] & odd;
    }
  }
  return levels[0];
}

// A byte for each of four adjacent columns.
uint levels_of(Piece piece, uint quad) {
  if (kBits == 8) return quad < 4 ? piece.low[quad % 4] : piece.high[quad % 4];
  if (kCodebook == kFp4) return fp4_levels(piece.low[quad / 2], quad % 2 * 4);
  const uint low = field_of(piece.low, kLowBits, quad);
  if (kCodebook == kNonlinear) return nonlinear_levels(low);
  return kHighBits == 0 ? low : low | field_of(piece.high, max(kHighBits, 1), quad) << kLowBits;
}

vec4 weights_of(Piece piece, Scales scales, uint quad) {
  if (kQuantized) {
    const vec4 levels = vec4(unpack8(int(levels_of(piece, quad))));
    const float scale = scales.scale[quad / 4];
    return kLevelsHaveOffset ? levels * scale + scales.offset[quad / 4] : levels * scale;
  }
  if (kForm == kF32) return uintBitsToFloat(quad == 0 ? piece.low : piece.high);
  const uvec2 pairs = quad == 0 ? piece.low.xy : piece.low.zw;
  return vec4(unpack_floats(pairs.x), unpack_floats(pairs.y));
}

#endif
