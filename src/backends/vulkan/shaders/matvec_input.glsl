// A matvec's input in shared memory, in blocks of 16 columns: bytes with a scale for integer dot
// products, and otherwise floats. Four neighbouring threads stage a block, a quad each. A norm's gain
// is applied here, and its factor to the sums.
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
void put_quad(uint block, vec4 quad, bool exists) {
  const uvec4 magnitudes = floatBitsToUint(quad) & 0x7fffffffu;
  uint peak = max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w));
  [[unroll]] for (uint apart = 1; apart < 4; apart *= 2)
    peak = max(peak, subgroupShuffleXor(peak, apart));
  const float scale = uintBitsToFloat(peak) / 127;
  // Adding 1.5 * 2^23 leaves the rounded value in the lowest byte.
  const uint word = pack32(u8vec4(floatBitsToUint(quad / max(scale, 1e-37) + 12582912.0)));
  const uvec4 words = uvec4(word, subgroupShuffleXor(word, 1), subgroupShuffleXor(word, 2),
                            subgroupShuffleXor(word, 3));
  if (lane_id % 4 != 0 || !exists) return;
  int total = 0;
  [[unroll]] for (uint i = 0; i < 4; ++i) total += dotPacked4x8EXT(int(words[i]), 0x01010101);
  staged[block] = words;
  staged_scales[block] = vec2(scale, scale * total);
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

void put_quad(uint block, vec4 quad, bool exists) {
  if (exists) staged[block * 4 + lane_id % 4] = quad;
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
const uint kLineLanes = 4 * kLines;
const uint kSquareSpan = kSubgroupSize > kLineLanes ? kSubgroupSize : kLineLanes;
shared float line_squares[kThreads / kSquareSpan * kLines];
float squares = 0;

// Of a thread's quads, those that it asks for at once.
const uint kOwnQuads = (kBlocks * kLineLanes + kThreads - 1) / kThreads;
const uint kAtOnce = kSummed ? 1 : kOwnQuads < 4 ? kOwnQuads : 4;

// Zeros past the end of the row.
vec4 load_columns(Address from, bool f32, uint row, uint column) {
  const int columns = params.matrix.columns;
  return load_quad(Operand(from, f32), row * columns + column, columns - int(column), kRaggedInput);
}

// What a staged quad is made from.
struct Terms {
  vec4 value;  // in a sum, the right side
  vec4 right_gain;
  vec4 left;
  vec4 gain;
};

Terms load_terms(uint first_line, uint line, uint column) {
  Terms terms = Terms(vec4(0), vec4(1), vec4(0), vec4(1));
  if (kNormed) terms.gain = load_columns(params.gain, true, 0, column);
  if (kRightNormed) terms.right_gain = load_columns(params.sum.gain, true, 0, column);
  if (kSummed) {
    terms.left = load_columns(params.sum.left.data, kF32Left, 0, column);
    terms.value = load_columns(params.sum.right.data, kF32Input, 0, column);
  } else {
    const uint row = kMode == kDense ? min(line, params.rows.capacity - 1) : first_line + line;
    terms.value = load_columns(params.source.data, kF32Input, row, column);
  }
  return terms;
}

// `total` has the squares of a thread's columns before `unseen`.
float right_norm_factor(float total, uint unseen) {
  for (uint column = unseen + lane_id * 4; column < params.matrix.columns; column += kThreads * 4) {
    const vec4 quad = load_columns(params.sum.right.data, kF32Input, 0, column);
    total += dot(quad, quad);
  }
  return inversesqrt(workgroup_sum(total) / params.matrix.columns + params.sum.epsilon);
}

float right_factor = 1;

// The first workgroup keeps a sum for later ops.
vec4 quad_of(Terms terms, uint column, bool exists) {
  vec4 quad = terms.value;
  if (kSummed) {
    quad = params.sum.factor * (terms.left + quad * terms.right_gain * right_factor);
    if (group_id.x == 0 && exists)
      store_quad(params.source, column, params.matrix.columns - int(column), kRaggedInput, quad);
  }
  if (kNormed) squares += exists ? dot(quad, quad) : 0;
  return quad * terms.gain;
}

// Stages columns [first, end) of the input's rows from `first_line` on. Threads past the end load
// and compute too, so that no branch comes between their loads.
void stage(uint first_line, uint first, uint end) {
  const uint items = ceil_div(end - first, 16) * kLineLanes;
  for (uint start = 0; start < items; start += kAtOnce * kThreads) {
    Terms terms[kAtOnce];
    [[unroll]] for (uint i = 0; i < kAtOnce; ++i) {
      const uint item = min(start + i * kThreads + lane_id, items - 1);
      terms[i] = load_terms(first_line, item / 4 % kLines,
                            first + item / kLineLanes * 16 + item % 4 * 4);
    }
    if (kRightNormed && first + start == 0) {
      right_factor = right_norm_factor(lane_id < items ? dot(terms[0].value, terms[0].value) : 0,
                                       4 * min(items, kThreads));
    }
    [[unroll]] for (uint i = 0; i < kAtOnce; ++i) {
      const uint item = start + i * kThreads + lane_id;
      const uint block = item / kLineLanes;
      put_quad(item / 4 % kLines * kBlocks + block,
               quad_of(terms[i], first + block * 16 + item % 4 * 4, item < items), item < items);
    }
  }
}

void share_squares() {
  [[unroll]] for (uint apart = 1; apart < kSubgroupSize; apart *= 2) {
    if (apart < 4 || apart >= kLineLanes) squares += subgroupShuffleXor(squares, apart);
  }
  if (lane_id % kSquareSpan < kLineLanes && lane_id % 4 == 0)
    line_squares[lane_id / kSquareSpan * kLines + lane_id / 4 % kLines] = squares;
}

float norm_factor(uint line) {
  float total = 0;
  [[unroll]] for (uint i = 0; i < kThreads / kSquareSpan; ++i)
    total += line_squares[i * kLines + line];
  return inversesqrt(total / params.matrix.columns + params.epsilon);
}

#endif
