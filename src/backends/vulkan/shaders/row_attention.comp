#version 460
// Attention for one row, and for kHeads of its heads that read the same keys. Workgroups along x
// share a long context by its keys, and a short one by those heads, which needs no merge. When it
// appends, it also prepares and stores the row's own key and value.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/arrival.glsl"
#include "backends/vulkan/shaders/heads.glsl"

layout(constant_id = 2) const uint kHeads = 1;
layout(constant_id = 3) const uint kLanes = 1;  // threads that score one key
layout(constant_id = 4) const bool kDecodes = false;  // each row is a span
layout(constant_id = 5) const bool kAppends = false;
layout(constant_id = 6) const bool kRelative = false;

const uint kTileKeys = kThreads / kLanes;
const uint kFewKeys = 128;  // up to these, or two tiles, workgroups share the heads
const uint kLoads = kChunks / kLanes;  // a thread's chunks of a key, and its keys' values
const uint kSlices = kThreads / kChunks;  // teams, each of which sums some of a tile's values

COHERENT_ARRAY(CoherentFloats, float, 4);
COHERENT_ARRAY(CoherentVec4s, vec4, 16);

shared vec4 queries[kHeads * 2 * kChunks];
shared uvec2 appended[2 * 2 * kChunks];  // the key, and then the value
shared float scores[kHeads * kTileKeys];
shared uint references[kHeads];  // sortable
shared vec4 slice_sums[2 * kThreads];
shared float slice_totals[kSlices];
shared float log_totals[kHeads * kMostSplits];

struct Work {
  int row;
  int token;
  int position;
  int origin;
  uint kv_head;
  uint first_head;
  uint heads;
  uint split;
  uint splits;
  int first_key;
  int last_key;
} work;

uvec4 keys[kLoads];
uvec4 values[kLoads];
float reference[kHeads];
float total[kHeads];
Halves sums[kHeads];  // here, a chunk's first and last four columns

// False if there is none for this workgroup.
bool find_work() {
  const RowCount rows = params.inputs[kQueries].rows;
  const int count = row_count(rows);
  work.row = int(group_id.z);
  if (!kDecodes && work.row >= count) return false;
  work.token = kDecodes ? work.row : token_of(rows, work.row);
  const int index = kDecodes ? min(work.row, params.step.span_capacity - 1) : span_index(work.token);
  const Span span = span_at(index);
  work.origin = origin_of(index);
  work.position = position_in(span, work.token);
  work.kv_head = group_id.y * kHeads / params.group;

  const ivec2 seen = keys_seen(span, work.token);
  const uint tiles = ceil_div(seen.y + 1 - seen.x, kTileKeys);
  const bool by_heads = tiles <= max(2, kFewKeys / kTileKeys) && params.splits >= kHeads;
  const uint own_tiles = by_heads ? tiles : ceil_div(tiles, params.splits);
  work.first_head = group_id.y * kHeads + (by_heads ? group_id.x : 0);
  work.heads = by_heads ? 1 : kHeads;
  work.split = by_heads ? 0 : group_id.x;
  work.splits = ceil_div(tiles, max(own_tiles, 1));
  work.first_key = seen.x + int(work.split * own_tiles * kTileKeys);
  work.last_key = min(work.first_key + int(own_tiles * kTileKeys) - 1, seen.y);
  return work.row < count && group_id.x < (by_heads ? kHeads : work.splits);
}

// Keys past the end repeat the last one, and get no weight.
int scored_key(int start) { return min(start + int(thread_rank / kLanes), work.last_key); }
int summed_key(int start, uint i) {
  return min(start + int(thread_rank / kChunks * kLoads + i), work.last_key);
}
uint scored_chunk(uint i) { return i * kLanes + thread_rank % kLanes; }

uint64_t offset_of(int key) { return cache_offset(page_of(work.origin, key), work.kv_head, key); }

void fetch_keys(int start) {
  ConstUvec4s key = ConstUvec4s(params.keys + offset_of(scored_key(start)));
  [[unroll]] for (uint i = 0; i < kLoads; ++i) keys[i] = key.at[scored_chunk(i)];
}

void fetch_values(int start) {
  [[unroll]] for (uint i = 0; i < kLoads; ++i)
    values[i] = ConstUvec4s(params.values + offset_of(summed_key(start, i))).at[thread_rank % kChunks];
}

// The row's own key and value may not have reached the cache.
void take_appended(int start) {
  [[unroll]] for (uint i = 0; i < kLoads; ++i) {
    const uint key = 2 * scored_chunk(i);
    const uint value = 2 * (kChunks + thread_rank % kChunks);
    if (scored_key(start) == work.position) keys[i] = uvec4(appended[key], appended[key + 1]);
    if (summed_key(start, i) == work.position)
      values[i] = uvec4(appended[value], appended[value + 1]);
  }
}

// Teams take the queries, and then the key and the value.
void prepare_heads() {
  const bool appends = kAppends && work.last_key == work.position;
  const uint count = work.heads + (appends ? 2 : 0);
  const uvec2 quads = own_quads();
  for (uint first = 0; first < count; first += kSlices) {
    const uint index = min(first + thread_rank / kChunks, count - 1);
    const uint kind = index < work.heads ? kQueries : kKeys + index - work.heads;
    Halves head = load_head(kind, work.row, kind == kQueries ? work.first_head + index : work.kv_head);
    head = transformed(kind, transform_of(kind, work.token, work.position), head);
    if (first + thread_rank / kChunks >= count) continue;
    if (kind == kQueries) {
      queries[index * 2 * kChunks + quads.x] = head.low;
      queries[index * 2 * kChunks + quads.y] = head.high;
      continue;
    }
    appended[(kind - kKeys) * 2 * kChunks + quads.x] = pack_bf16(head.low);
    appended[(kind - kKeys) * 2 * kChunks + quads.y] = pack_bf16(head.high);
    if (work.first_head % params.group == 0)
      store_head((kind == kKeys ? params.keys : params.values) + offset_of(work.position), head);
  }
}

void start_sums() {
  const bool has_sink = params.sinks != 0 && work.split == 0;
  [[unroll]] for (uint head = 0; head < kHeads; ++head) {
    reference[head] =
        has_sink ? first_reference(work.first_head + min(head, work.heads - 1)) : kNoReference;
    total[head] = has_sink && thread_rank < kChunks ? 1 : 0;
    sums[head] = Halves(vec4(0), vec4(0));
  }
}

Halves key_chunk(int start, uint i) {
  Halves chunk = Halves(unpack_bf16(keys[i].xy), unpack_bf16(keys[i].zw));
  if (kRelative && 8 * scored_chunk(i) < params.head_size) {
    const uint entry = (work.position - scored_key(start)) * params.kv_heads + work.kv_head;
    const uint quad = entry * params.head_size / 4 + 2 * scored_chunk(i);
    chunk.low += ConstVec4s(params.relative_keys).at[quad];
    chunk.high += ConstVec4s(params.relative_keys).at[quad + 1];
  }
  return chunk;
}

void score_keys(int start) {
  Halves chunks[kLoads];
  [[unroll]] for (uint i = 0; i < kLoads; ++i) chunks[i] = key_chunk(start, i);
  const uint key = thread_rank / kLanes;
  [[unroll]] for (uint head = 0; head < kHeads; ++head) {
    if (head >= work.heads) break;
    vec4 products = vec4(0);
    [[unroll]] for (uint i = 0; i < kLoads; ++i) {
      products += chunks[i].low * queries[2 * (head * kChunks + scored_chunk(i))];
      products += chunks[i].high * queries[2 * (head * kChunks + scored_chunk(i)) + 1];
    }
    float score = params.scale * team_sum(dot(products, vec4(1)), kLanes);
    if (kRelative && params.cap != 0) score = params.cap * safe_tanh(score / params.cap);
    score = start + key <= work.last_key ? kLog2E * score : -kInfinity;
    if (thread_rank % kLanes == 0) {
      scores[head * kTileKeys + key] = score;
      if (score > reference[head] + kSlack) atomicMax(references[head], sortable(score));
    }
  }
}

void sum_values() {
  [[unroll]] for (uint head = 0; head < kHeads; ++head) {
    if (head >= work.heads) break;
    const float raised = from_sortable(references[head]);
    if (raised > reference[head]) {
      const float factor = exp2(reference[head] - raised);
      sums[head] = Halves(factor * sums[head].low, factor * sums[head].high);
      total[head] *= factor;
      reference[head] = raised;
    }
    [[unroll]] for (uint i = 0; i < kLoads; ++i) {
      const float score = scores[head * kTileKeys + thread_rank / kChunks * kLoads + i];
      const float weight = exp2(score - reference[head]);
      total[head] += weight;
      sums[head].low += weight * unpack_bf16(values[i].xy);
      sums[head].high += weight * unpack_bf16(values[i].zw);
    }
  }
}

// Among all the heads of the step.
uint head_index(uint head) {
  return work.row * params.inputs[kQueries].heads + work.first_head + head;
}

void store_result(uint head, uint quad, vec4 result) {
  store(params.result, head_index(head) * params.head_size + 4 * quad,
        bounded(result, params.bounds));
}

void join_slices(const uint head) {
  slice_sums[2 * thread_rank] = sums[head].low;
  slice_sums[2 * thread_rank + 1] = sums[head].high;
  if (thread_rank % kChunks == 0) slice_totals[thread_rank / kChunks] = total[head];
  barrier();
  const uint quad = thread_rank;
  if (4 * quad < params.head_size) {
    vec4 sum = vec4(0);
    float weight = 0;
    for (uint slice = 0; slice < kSlices; ++slice) {
      sum += slice_sums[slice * 2 * kChunks + quad];
      weight += slice_totals[slice];
    }
    const uint part = head_index(head) * params.splits + work.split;
    if (work.splits == 1) {
      store_result(head, quad, sum / weight);
    } else {
      CoherentVec4s(params.partials).at[part * 2 * kChunks + quad] = sum / weight;
      if (quad == 0) CoherentFloats(params.log_totals).at[part] = reference[head] + log2(weight);
    }
  }
  barrier();
}

void join_splits() {
  const uint kAtOnce = 8;
  for (uint i = thread_rank; i < kHeads * kMostSplits; i += kThreads) {
    const uint split = i % kMostSplits;
    const uint part = head_index(i / kMostSplits) * params.splits + split;
    log_totals[i] = split < work.splits ? CoherentFloats(params.log_totals).at[part] : -kInfinity;
  }
  barrier();
  const uint quads = params.head_size / 4;
  for (uint i = thread_rank; i < kHeads * quads; i += kThreads) {
    const uint head = i / quads;
    float highest = -kInfinity;
    for (uint split = 0; split < kMostSplits; ++split)
      highest = max(highest, log_totals[head * kMostSplits + split]);
    vec4 sum = vec4(0);
    float weights = 0;
    for (uint first = 0; first < work.splits; first += kAtOnce) {
      [[unroll]] for (uint j = 0; j < kAtOnce; ++j) {
        const uint part = head_index(head) * params.splits + min(first + j, work.splits - 1);
        const float weight = exp2(log_totals[head * kMostSplits + first + j] - highest);
        sum += weight * CoherentVec4s(params.partials).at[part * 2 * kChunks + i % quads];
        weights += weight;
      }
    }
    store_result(head, i % quads, sum / weights);
  }
}

void main() {
  if (!find_work()) return;
  fetch_keys(work.first_key);
  fetch_values(work.first_key);
  start_sums();
  if (thread_rank < kHeads) references[thread_rank] = sortable(kNoReference);
  prepare_heads();
  for (int start = work.first_key; start <= work.last_key; start += int(kTileKeys)) {
    const int next = start + int(kTileKeys);
    barrier();
    if (kAppends && next > work.position) take_appended(start);
    score_keys(start);
    if (next <= work.last_key) fetch_keys(next);
    barrier();
    sum_values();
    if (next <= work.last_key) fetch_values(next);
  }
  [[unroll]] for (uint head = 0; head < kHeads; ++head) {
    if (head < work.heads) join_slices(head);
  }
  if (work.splits > 1 && arrives_last(params.counters + 4 * (head_index(0) / kHeads), work.splits))
    join_splits();
}
