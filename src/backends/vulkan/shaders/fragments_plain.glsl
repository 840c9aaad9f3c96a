// The products of tiled_attention.comp, by plain arithmetic. A team of 32 multiplies [16, 8] by
// [8, 32], and each thread has two rows and eight columns of the sums.
#define Left vec4[4]    // [2, 8]
#define Right vec4[16]  // [8, 8]
#define Sums float[16]

#define DEPTH_LOOP [[dont_unroll]]

// A team may be any number of subgroups.
#define team_any(condition) true
#define team_barrier barrier

uint own_row() { return thread_rank % kTeam / 4 * 2; }
uint own_column() { return thread_rank % 4 * 8; }

#define Places uint
void number_places() {}
Places own_places() { return own_row() * kN + own_column(); }
uint place_of(Places first, int element) { return first + element / 8 * kN + element % 8; }

// Threads read keys that are eight apart, which must lie in different banks.
uint stage_row(uint key) { return key * (kStagePitch - 1) + key / 8; }

Sums filled(float value) {
  Sums sums;
  [[unroll]] for (int i = 0; i < sums.length(); ++i) sums[i] = value;
  return sums;
}

Left left_of(uvec4 upper, uvec4 lower) {
  return Left(unpack_bf16(upper.xy), unpack_bf16(upper.zw), unpack_bf16(lower.xy),
              unpack_bf16(lower.zw));
}

Left load_queries(Address queries, uint row, uint column) {
  const uint first = (row + own_row()) * kChunks + column / 8;
  return left_of(ConstUvec4s(queries).at[first], ConstUvec4s(queries).at[first + kChunks]);
}

Left load_weights(uint row, uint key) {
  const uint first = (row + own_row()) * kWeightPitch + key / 8;
  return left_of(weights[first], weights[first + kWeightPitch]);
}

void store_weights(uint row, uint key, Sums sums) {
  [[unroll]] for (int i = 0; i < 2; ++i) {
    uvec4 chunk;
    [[unroll]] for (int j = 0; j < 4; ++j)
      chunk[j] = pack_bf16(vec2(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]));
    weights[(row + own_row() + i) * kWeightPitch + (key + own_column()) / 8] = chunk;
  }
}

Right load_values(uint stage, uint key, uint column) {
  Right right;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    const uvec4 chunk = stages[stage + stage_row(key + i) + (column + own_column()) / 8];
    right[2 * i] = unpack_bf16(chunk.xy);
    right[2 * i + 1] = unpack_bf16(chunk.zw);
  }
  return right;
}

Right load_keys(uint stage, uint key, uint column) {
  Right right;
  [[unroll]] for (int j = 0; j < 8; ++j) {
    const uvec4 chunk = stages[stage + stage_row(key + own_column() + j) + column / 8];
    [[unroll]] for (int i = 0; i < 8; ++i)
      right[2 * i + j / 4][j % 4] = unpack_bf16(chunk[i / 2])[i % 2];
  }
  return right;
}

// `precise`, so that a row's bits do not depend on which of a thread's rows it is.
Sums add_product(Left left, Right right, Sums sums) {
  [[unroll]] for (int element = 0; element < sums.length(); ++element) {
    precise float sum = sums[element];
    [[unroll]] for (int i = 0; i < 8; ++i)
      sum = fma(left[element / 8 * 2 + i / 4][i % 4], right[2 * i + element % 8 / 4][element % 4], sum);
    sums[element] = sum;
  }
  return sums;
}

Sums add_row_totals(Left left, Sums sums) {
  [[unroll]] for (int element = 0; element < sums.length(); ++element) {
    precise const vec4 pairs = left[element / 8 * 2] + left[element / 8 * 2 + 1];
    precise const float sum = sums[element] + ((pairs.x + pairs.y) + (pairs.z + pairs.w));
    sums[element] = sum;
  }
  return sums;
}
