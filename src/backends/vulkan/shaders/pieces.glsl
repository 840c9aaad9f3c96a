// The row ops move pieces of four elements, or of one where rows are not aligned for that. A piece
// is a vec4 either way, with zeros in what is unused.
#ifndef QUERN_SHADERS_PIECES_GLSL
#define QUERN_SHADERS_PIECES_GLSL

layout(constant_id = 0) const uint kPiece = 4;
// A bit for each operand that is f32. A load behind a branch could not overlap the others.
layout(constant_id = 1) const uint kF32Operands = 0;

// Operand number `bit`, from element `first` on.
Operand operand_at(Address data, const uint bit, uint64_t first) {
  const bool f32 = (kF32Operands >> bit & 1) != 0;
  return Operand(data + first * (f32 ? 4 : 2), f32);
}

vec4 load_piece(Operand from, uint index) {
  return kPiece == 4 ? load4(from, index) : vec4(load(from, index), 0, 0, 0);
}
vec4 load_piece(Address floats, uint index) { return load_piece(Operand(floats, true), index); }

// Zeros if the array is null. See int_or.
vec4 piece_or_zeros(Address floats, uint index) {
  if (!kLavapipe && floats == 0) return vec4(0);
  const vec4 piece = load_piece(floats == 0 ? launch.readable : floats + 4 * index, 0);
  return floats == 0 ? vec4(0) : piece;
}

void store_piece(Operand to, uint index, vec4 piece) {
  if (kPiece == 4) store(to, index, piece);
  else store(to, index, piece.x);
}

#endif
