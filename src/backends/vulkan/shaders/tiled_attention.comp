#version 460
// Flash attention for a tile of queries, over the tiles of keys that any of them sees. Those lie at
// fixed positions, so a row's bits do not depend on its neighbours. A head too wide for the
// registers is cut into parts: workgroups along y all score every part, and each sums one.
// With DIRECT, the scores become the second product's factors without leaving the registers.
#ifdef COOPERATIVE
#extension GL_EXT_bfloat16 : require
#extension GL_KHR_cooperative_matrix : require
#ifdef DIRECT
#extension GL_NV_cooperative_matrix2 : require
#endif
#extension GL_KHR_memory_scope_semantics : require
#endif
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/heads.glsl"

// A team multiplies fragments of [kM, kK] and [kK, kN].
layout(constant_id = 2) const uint kTeam = 32;
layout(constant_id = 3) const uint kM = 16;
layout(constant_id = 4) const uint kN = 16;
layout(constant_id = 5) const uint kK = 16;
layout(constant_id = 6) const uint kStrips = 1;  // of kM rows, for a team
layout(constant_id = 7) const uint kTileKeys = 32;
layout(constant_id = 8) const uint kPart = 64;
layout(constant_id = 9) const bool kHoldsQueries = false;  // in registers, if there is one part

const uint kRows = kThreads / kTeam * kStrips * kM;
const uint kParts = kHead / kPart;
const uint kPartChunks = kPart / 8;
const uint kKeyFragments = kTileKeys / kN;
const uint kSumFragments = kPart / kN;
const uint kDepths = kPart / kK;
const uint kFetches = (kTileKeys * kPartChunks + kThreads - 1) / kThreads;
// In chunks. Odd pitches spread the rows over the banks.
const uint kStagePitch = kPartChunks + 1;
const uint kStageChunks = kTileKeys * kStagePitch;
#ifdef DIRECT
const uint kWeightPitch = kN / 8 + 1;
#else
const uint kWeightPitch = kTileKeys / 8 + 1;
#endif

// Keys and values take turns in two stages: one is read while the next is fetched into registers.
shared uvec4 stages[2 * kStageChunks];
shared uvec4 weights[kRows * kWeightPitch];
shared ivec2 seen[kRows];
shared uint references[kRows];  // sortable

#include "backends/vulkan/shaders/query_tile.glsl"
#ifdef COOPERATIVE
#include "backends/vulkan/shaders/fragments_cooperative.glsl"
#else
#include "backends/vulkan/shaders/fragments_plain.glsl"
#endif

#define EACH(index, count) [[unroll]] for (uint index = 0; index < count; ++index)
#define EACH_ELEMENT(index) [[unroll]] for (int index = 0; index < total[0].length(); ++index)

ivec2 tile_seen;
uvec4 fetched[kFetches];
uint stage = 0;

Left queries[kStrips * kDepths];
Sums scores[kStrips * kKeyFragments];
Sums sums[kStrips * kSumFragments];
// These two are the same along a row.
Sums reference[kStrips];
Sums total[kStrips];

uint first_row(uint strip) { return (thread_rank / kTeam * kStrips + strip) * kM; }

// What no query sees may be unwritten, and becomes zero.
void fetch(Address cache, int page, int start, uint part) {
  ConstUvec4s keys = ConstUvec4s(cache + cache_offset(page, tile.kv_head, start));
  EACH(i, kFetches) {
    const uint index = i * kThreads + thread_rank;
    const int key = int(index / kPartChunks);
    fetched[i] = uvec4(0);
    if (key < kTileKeys && start + key >= tile_seen.x && start + key <= tile_seen.y)
      fetched[i] = keys.at[key * kChunks + part * kPartChunks + index % kPartChunks];
  }
}

void stage_fetched() {
  stage = kStageChunks - stage;
  EACH(i, kFetches) {
    const uint index = i * kThreads + thread_rank;
    if (index / kPartChunks < kTileKeys)
      stages[stage + stage_row(index / kPartChunks) + index % kPartChunks] = fetched[i];
  }
  barrier();
}

void start_rows() {
  number_places();
  for (uint row = thread_rank; row < kRows; row += kThreads) {
    seen[row] = keys_seen(tile.span, token_at(row));
    references[row] = sortable(first_reference(head_at(row)));
  }
  barrier();
  tile_seen = ivec2(seen[0].x, seen[kRows - 1].y);
  const Places places = own_places();
  EACH(strip, kStrips) {
    total[strip] = filled(params.sinks == 0 ? 0 : 1);
    reference[strip] = filled(0);
    EACH_ELEMENT(i)
      reference[strip][i] = from_sortable(references[first_row(strip) + place_of(places, i) / kN]);
    EACH(j, kSumFragments) sums[strip * kSumFragments + j] = filled(0);
    if (kHoldsQueries) {
      EACH(depth, kDepths)
        queries[strip * kDepths + depth] = load_queries(tile_queries(), first_row(strip), depth * kK);
    }
  }
}

void score_part(Address tile_start, uint part) {
  DEPTH_LOOP for (uint depth = 0; depth < kDepths; ++depth) {
    Left left[kStrips];
    EACH(strip, kStrips) {
      if (kHoldsQueries) left[strip] = queries[strip * kDepths + depth];
      else left[strip] = load_queries(tile_start, first_row(strip), part * kPart + depth * kK);
    }
    EACH(j, kKeyFragments) {
      const Right right = load_keys(stage, j * kN, depth * kK);
      EACH(strip, kStrips) {
        const uint at = strip * kKeyFragments + j;
        scores[at] = add_product(left[strip], right, scores[at]);
      }
    }
  }
}

void mask_scores(int start) {
  const Places places = own_places();
  EACH(strip, kStrips) EACH_ELEMENT(i) {
    const uint place = place_of(places, i);
    const ivec2 range = seen[first_row(strip) + place / kN] - start - int(place % kN);
    EACH(j, kKeyFragments) {
      const uint at = strip * kKeyFragments + j;
      const int key = int(j * kN);
      scores[at][i] = key < range.x || key > range.y ? -kInfinity : scores[at][i];
    }
  }
}

// The highest of the scores that have the same place in their fragments.
float peak_of(uint strip, int element) {
  float peak = scores[strip * kKeyFragments][element];
  EACH(j, kKeyFragments) peak = max(peak, scores[strip * kKeyFragments + j][element]);
  return peak;
}

void raise_references(float scale) {
  bool any_passes = false;
  EACH(strip, kStrips) EACH_ELEMENT(i) {
    if (fma(peak_of(strip, i), scale, -reference[strip][i]) > kSlack) any_passes = true;
  }
  if (!team_any(any_passes)) return;
  const Places places = own_places();
  EACH(strip, kStrips) EACH_ELEMENT(i) {
    const float peak = peak_of(strip, i);
    if (fma(peak, scale, -reference[strip][i]) > kSlack)
      atomicMax(references[first_row(strip) + place_of(places, i) / kN], sortable(peak * scale));
  }
  team_barrier();
  EACH(strip, kStrips) EACH_ELEMENT(i) {
    const float raised = from_sortable(references[first_row(strip) + place_of(places, i) / kN]);
    const float factor = raised == reference[strip][i] ? 1 : exp2(reference[strip][i] - raised);
    reference[strip][i] = raised;
    total[strip][i] *= factor;
    EACH(j, kSumFragments) sums[strip * kSumFragments + j][i] *= factor;
  }
}

void weigh_scores(float scale) {
  EACH(strip, kStrips) EACH(j, kKeyFragments) {
    const uint at = strip * kKeyFragments + j;
    EACH_ELEMENT(i) scores[at][i] = exp2(fma(scores[at][i], scale, -reference[strip][i]));
#ifndef DIRECT
    store_weights(first_row(strip), j * kN, scores[at]);
#endif
  }
}

void sum_values() {
  DEPTH_LOOP for (uint key = 0; key < kTileKeys; key += kK) {
    Left left[kStrips];
    EACH(strip, kStrips) {
#ifdef DIRECT
      left[strip] = Left(scores[strip * kKeyFragments + key / kK]);
#else
      left[strip] = load_weights(first_row(strip), key);
#endif
      total[strip] = add_row_totals(left[strip], total[strip]);
    }
    EACH(j, kSumFragments) {
      const Right right = load_values(stage, key, j * kN);
      EACH(strip, kStrips) {
        const uint at = strip * kSumFragments + j;
        sums[at] = add_product(left[strip], right, sums[at]);
      }
    }
  }
}

// Writes out the team's rows of `weights`, which hold the results from `first_column` on.
void copy_results(uint first_column) {
  const uint kRowChunks = kN / 8;
  for (uint i = thread_rank % kTeam; i < kStrips * kM * kRowChunks; i += kTeam) {
    const uint row = first_row(0) + i / kRowChunks;
    const uint column = first_column + i % kRowChunks * 8;
    if (row >= tile.count || column >= params.head_size) continue;
    const uvec4 chunk = weights[row * kWeightPitch + i % kRowChunks];
    const uint head = token_at(row) * params.inputs[kQueries].heads + head_at(row);
    const uint index = head * params.head_size + column;
    if (params.result.f32) {
      store(params.result, index, unpack_bf16(chunk.xy));
      store(params.result, index + 4, unpack_bf16(chunk.zw));
    } else {
      Uvec4s(params.result.data).at[index / 8] = chunk;
    }
  }
}

void finish_rows() {
  const Bounds bounds = params.bounds;
  EACH(strip, kStrips) EACH_ELEMENT(i) total[strip][i] = 1 / total[strip][i];
  EACH(j, kSumFragments) {
    team_barrier();
    EACH(strip, kStrips) {
      Sums results = sums[strip * kSumFragments + j];
      EACH_ELEMENT(i) results[i] = bounded(results[i] * total[strip][i], bounds);
      store_weights(first_row(strip), 0, results);
    }
    team_barrier();
    copy_results(group_id.y * kPart + j * kN);
  }
}

void main() {
  if (!find_tile()) return;
  start_rows();
  const ivec2 all_see = ivec2(seen[first_row(kStrips) - 1].x, seen[first_row(0)].y);
  const Address tile_start = tile_queries();
  const float scale = kLog2E * params.scale;
  int start = tile_seen.x / int(kTileKeys) * int(kTileKeys);
  int page = page_of(tile.origin, start);
  fetch(params.keys, page, start, 0);
  while (start <= tile_seen.y) {
    const int next = start + int(kTileKeys);
    const int next_page = page_of(tile.origin, min(next, tile_seen.y));
    EACH(i, kStrips * kKeyFragments) scores[i] = filled(0);
    for (uint part = 0; part < kParts; ++part) {
      stage_fetched();
      const bool is_last = part + 1 == kParts;
      fetch(is_last ? params.values : params.keys, page, start, is_last ? group_id.y : part + 1);
      score_part(tile_start, part);
    }
    if (start < all_see.x || next - 1 > all_see.y) mask_scores(start);
    raise_references(scale);
    weigh_scores(scale);
    stage_fetched();
    fetch(params.keys, next_page, next, 0);
    sum_values();
    start = next;
    page = next_page;
  }
  finish_rows();
}
