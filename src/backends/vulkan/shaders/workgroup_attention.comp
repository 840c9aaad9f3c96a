#version 460
// Flash attention by matrices that span the workgroup, which the driver stages and pipelines.
#extension GL_EXT_bfloat16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/heads.glsl"

layout(constant_id = 6) const uint kStrips = 1;
layout(constant_id = 7) const uint kTileKeys = 64;
layout(constant_id = 8) const uint kPart = 64;
const uint kRows = kThreads / 32 * kStrips * 16;

#include "backends/vulkan/shaders/query_tile.glsl"

#define Scores coopmat<float, gl_ScopeWorkgroup, kRows, kTileKeys, gl_MatrixUseAccumulator>
#define Sums coopmat<float, gl_ScopeWorkgroup, kRows, kPart, gl_MatrixUseAccumulator>
#define Rounded coopmat<bfloat16_t, gl_ScopeWorkgroup, kRows, kPart, gl_MatrixUseAccumulator>
#define Weights coopmat<bfloat16_t, gl_ScopeWorkgroup, kRows, kTileKeys, gl_MatrixUseA>
#define Values coopmat<bfloat16_t, gl_ScopeWorkgroup, kTileKeys, kPart, gl_MatrixUseB>

ARRAY(Bfloats, bfloat16_t, 16);

shared ivec2 seen[kRows];

float higher(const in float one, const in float other) { return max(one, other); }
float added(const in float one, const in float other) { return one + other; }
float either(const in float one, const in float other) { return one; }

float sink_at(const in uint row, const in uint column, const in float unused) {
  return sink_of(head_at(row));
}

float masked(const in uint row, const in uint column, const in float score, const in int start) {
  const int key = start + int(column);
  return key < seen[row].x || key > seen[row].y ? -kInfinity : score;
}

float store_result(const in uint row, const in uint column, const in float result) {
  if (row < tile.count && group_id.y * kPart + column < params.head_size) {
    const uint head = token_at(row) * params.inputs[kQueries].heads + head_at(row);
    store(params.result, head * params.head_size + group_id.y * kPart + column, result);
  }
  return result;
}

void main() {
  if (!find_tile()) return;
  for (uint row = thread_id; row < kRows; row += kThreads)
    seen[row] = keys_seen(tile.span, token_at(row));
  barrier();
  const ivec2 any_sees = ivec2(seen[0].x, seen[kRows - 1].y);
  const ivec2 all_see = ivec2(seen[kRows - 1].x, seen[0].y);
  const float scale = kLog2E * params.scale;
  const tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
  tensorLayoutNV<2> heads = setTensorLayoutDimensionNV(createTensorLayoutNV(2), 1024, kHead);
  heads = setTensorLayoutStrideNV(heads, kHead, 1);

  coopmat<bfloat16_t, gl_ScopeWorkgroup, kRows, kHead, gl_MatrixUseA> queries;
  coopMatLoadTensorNV(queries, ConstBfloats(tile_queries()).at, 0, sliceTensorLayoutNV(heads, 0, kRows, 0, kHead));
  Scores reference = Scores(kNoReference);
  Scores totals = Scores(params.sinks == 0 ? 0 : 1.0 / kTileKeys);
  if (params.sinks != 0) coopMatPerElementNV(reference, reference, sink_at);
  Sums sums = Sums(0);
  const Address key_cache = params.keys;
  const Address value_cache = params.values;
  int start = any_sees.x / int(kTileKeys) * int(kTileKeys);
  uint64_t offset = cache_offset(page_of(tile.origin, start), tile.kv_head, start);
  [[dont_unroll]] for (; start <= any_sees.y; start += int(kTileKeys)) {
    const int next = start + int(kTileKeys);
    const int next_page = page_of(tile.origin, min(next, any_sees.y));
    coopmat<bfloat16_t, gl_ScopeWorkgroup, kHead, kTileKeys, gl_MatrixUseB> keys;
    coopMatLoadTensorNV(keys, ConstBfloats(key_cache + offset).at, 0, sliceTensorLayoutNV(heads, 0, kTileKeys, 0, kHead), transposed);
    Scores scores = coopMatMulAdd(queries, keys, Scores(0));
    if (start < all_see.x || next - 1 > all_see.y) coopMatPerElementNV(scores, scores, masked, start);
    Scores raised, factors;
    coopMatReduceNV(raised, scores, gl_CooperativeMatrixReduceRowNV, higher);
    [[unroll]] for (int i = 0; i < scores.length(); ++i) {
      raised[i] = max(raised[i] * scale, reference[i]);
      factors[i] = exp2(reference[i] - raised[i]);
      scores[i] = exp2(fma(scores[i], scale, -raised[i]));
    }
    reference = raised;
    totals = totals * factors + scores;
    Values values;
    coopMatLoadTensorNV(values, ConstBfloats(value_cache + offset).at, 0, sliceTensorLayoutNV(heads, 0, kTileKeys, group_id.y * kPart, kPart));
    Sums wide;
    coopMatReduceNV(wide, factors, gl_CooperativeMatrixReduceRowNV, either);
    sums = coopMatMulAdd(Weights(scores), values, sums * wide);
    offset = cache_offset(next_page, tile.kv_head, next);
  }
  Sums total;
  coopMatReduceNV(total, totals, gl_CooperativeMatrixReduceRowNV, added);
  sums /= total;
  coopMatPerElementNV(sums, sums, store_result);
}
