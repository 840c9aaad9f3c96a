// A matvec's input in shared memory, in blocks of 16 columns: bytes with a scale for integer dot
// products, and otherwise floats. A norm's gain is applied here, and its factor to the sums.
#ifndef QUERN_SHADERS_MATVEC_INPUT_GLSL
#define QUERN_SHADERS_MATVEC_INPUT_GLSL

#ifdef INTEGER_DOT

shared uvec4 staged[kLines * kBlocks];
shared vec2 staged_scales[kLines * kBlocks];  // the scale, and the sum of the values

struct Unpacked {
  uint levels[8];
  Scales scales;
};

// Magnitudes are compared as integers, so that a NaN reaches the scale.
void put_block(uint index, vec4 quads[4]) {
  uvec4 peaks = uvec4(0);
  [[unroll]] for (uint i = 0; i < 4; ++i) peaks = max(peaks, floatBitsToUint(quads[i]) & 0x7fffffffu);
  const float scale = uintBitsToFloat(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w))) / 127;
  const float inverse = 1 / max(scale, 1e-37);
  uvec4 words;
  int total = 0;
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    // Adding 1.5 * 2^23 leaves the rounded value in the lowest byte.
    words[i] = pack32(u8vec4(floatBitsToUint(quads[i] * inverse + 12582912.0)));
    total += dotPacked4x8EXT(int(words[i]), 0x01010101);
  }
  staged[index] = words;
  staged_scales[index] = vec2(scale, scale * total);
}

Unpacked unpack(Piece piece) {
  Unpacked unpacked;
  [[unroll]] for (uint quad = 0; quad < 8; ++quad) unpacked.levels[quad] = levels_of(piece, quad);
  unpacked.scales = scales_of(piece);
  return unpacked;
}

float dot_staged(Unpacked unpacked, uint line, uint piece) {
  const uint run = line * (kBlocks / 2) + piece;
  const uvec4 first = staged[2 * run];
  const uvec4 second = staged[2 * run + 1];
  ivec2 dots = ivec2(0);
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    dots += ivec2(dotPacked4x8EXT(int(unpacked.levels[i]), int(first[i])),
                  dotPacked4x8EXT(int(unpacked.levels[4 + i]), int(second[i])));
  }
  const vec4 scales = vec4(staged_scales[2 * run], staged_scales[2 * run + 1]).xzyw;
  const Scales own = unpacked.scales;
  if (kGroup < kRun) return dot(own.scale, vec2(dots) * scales.xy) + dot(own.offset, scales.zw);
  const float product = own.scale.x * dot(vec2(dots), scales.xy);
  return kLevelsHaveOffset ? product + own.offset.x * (scales.z + scales.w) : product;
}

#else

shared vec4 staged[kLines * kBlocks * 4];

struct Unpacked {
  vec4 weights[kRun / 4];
};

void put_block(uint index, vec4 quads[4]) {
  [[unroll]] for (uint i = 0; i < 4; ++i) staged[index * 4 + i] = quads[i];
}

Unpacked unpack(Piece piece) {
  const Scales scales = scales_of(piece);
  Unpacked unpacked;
  [[unroll]] for (uint quad = 0; quad < kPieceQuads; ++quad)
    unpacked.weights[quad] = weights_of(piece, scales, quad);
  return unpacked;
}

float dot_staged(Unpacked unpacked, uint line, uint piece) {
  float sum = 0;
  [[unroll]] for (uint quad = 0; quad < kPieceQuads; ++quad)
    sum += dot(unpacked.weights[quad], staged[line * kBlocks * 4 + piece * kPieceQuads + quad]);
  return sum;
}

#endif

// A thread keeps to one line, wherever there is a norm.
const uint kSquareSpan = kSubgroupSize > kLines ? kSubgroupSize : kLines;
shared float line_squares[kThreads / kSquareSpan * kLines];
float squares = 0;

// Zeros past the end of the row.
void load_block(Operand from, uint row, uint column, out vec4 quads[4]) {
  const int columns = params.matrix.columns;
  const uint index = row * columns + column;
  if (kRaggedInput) {
    [[unroll]] for (int i = 0; i < 4; ++i)
      quads[i] = load_quad(from, index + 4 * i, columns - int(column) - 4 * i, true);
  } else if (from.f32) {
    [[unroll]] for (uint i = 0; i < 4; ++i) quads[i] = ConstVec4s(from.data).at[index / 4 + i];
  } else {
    const uvec4 first = ConstUvec4s(from.data).at[index / 8];
    const uvec4 second = ConstUvec4s(from.data).at[index / 8 + 1];
    quads = vec4[](unpack_bf16(first.xy), unpack_bf16(first.zw), unpack_bf16(second.xy),
                   unpack_bf16(second.zw));
  }
}

float squares_of(vec4 quads[4]) {
  vec4 sums = vec4(0);
  [[unroll]] for (uint i = 0; i < 4; ++i) sums += quads[i] * quads[i];
  return sums.x + sums.y + sums.z + sums.w;
}

float right_norm_factor() {
  if (params.sum.gain == 0) return 1;
  float total = 0;
  for (uint column = lane_id * 16; column < params.matrix.columns; column += kThreads * 16) {
    vec4 quads[4];
    load_block(params.sum.right, 0, column, quads);
    total += squares_of(quads);
  }
  return inversesqrt(workgroup_sum(total) / params.matrix.columns + params.sum.epsilon);
}

// Of the only row. The first workgroup keeps it for later ops.
void sum_block(uint column, float right_factor, out vec4 quads[4]) {
  vec4 left[4];
  vec4 gains[4] = vec4[](vec4(1), vec4(1), vec4(1), vec4(1));
  load_block(params.sum.left, 0, column, left);
  load_block(params.sum.right, 0, column, quads);
  if (params.sum.gain != 0) load_block(Operand(params.sum.gain, true), 0, column, gains);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    quads[i] = params.sum.factor * (left[i] + quads[i] * gains[i] * right_factor);
    const int first = int(column) + 4 * i;
    if (group_id.x == 0)
      store_quad(params.source, first, params.matrix.columns - first, kRaggedInput, quads[i]);
  }
}

// Stages columns [first, end) of the input's rows from `first_line` on.
void stage(uint first_line, uint first, uint end) {
  const float right_factor = kSummed ? right_norm_factor() : 1;
  for (uint item = lane_id; item < ceil_div(end - first, 16) * kLines; item += kThreads) {
    const uint line = item % kLines;
    const uint block = item / kLines;
    const uint column = first + block * 16;
    vec4 quads[4];
    vec4 gains[4];
    if (kNormed) load_block(Operand(params.gain, true), 0, column, gains);
    const uint row = kMode == kDense ? min(line, params.rows.capacity - 1) : first_line + line;
    if (kSummed) sum_block(column, right_factor, quads);
    else load_block(params.source, row, column, quads);
    if (kNormed) {
      squares += squares_of(quads);
      [[unroll]] for (uint i = 0; i < 4; ++i) quads[i] *= gains[i];
    }
    put_block(line * kBlocks + block, quads);
  }
}

void share_squares() {
  [[unroll]] for (uint step = kLines; step < kSubgroupSize; step *= 2)
    squares += subgroupShuffleXor(squares, step);
  if (lane_id % kSquareSpan < kLines)
    line_squares[lane_id / kSquareSpan * kLines + lane_id % kLines] = squares;
}

float norm_factor(uint line) {
  float total = 0;
  [[unroll]] for (uint i = 0; i < kThreads / kSquareSpan; ++i)
    total += line_squares[i * kLines + line];
  return inversesqrt(total / params.matrix.columns + params.epsilon);
}

#endif
