#version 460
// Norms and rotates heads. Keys and values go to the cache, and queries to tiled_attention.comp.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/heads.glsl"

layout(constant_id = 2) const uint kFirstKind = kQueries;

Address query_address(int row, uint head) {
  const uint tokens = head / params.group * params.inputs[kQueries].rows.capacity + row;
  return params.queries + uint64_t(tokens * params.group + head % params.group) * (2 * kHead);
}

void main() {
  const uint kind = kFirstKind + group_id.y;
  const uint heads = params.inputs[kind].heads;
  const uint teams_in_row = ceil_div(heads, kPreparedHeads);
  const uint teams = row_count(params.inputs[kind].rows) * teams_in_row;
  const uint first_team = group_id.x * (kThreads / kChunks);
  if (first_team >= teams) return;
  const uint team = first_team + thread_rank / kChunks;
  const int row = int(min(team, teams - 1) / teams_in_row);
  const uint first_head = team % teams_in_row * kPreparedHeads;

  Halves own[kPreparedHeads];
  [[unroll]] for (uint i = 0; i < kPreparedHeads; ++i)
    own[i] = load_head(kind, row, min(first_head + i, heads - 1));
  const int span = span_index(row);
  const int position = position_in(span_at(span), row);
  const int page = page_of(origin_of(span), position);
  const Transform transform = transform_of(kind, row, position);
  const Address cache = kind == kKeys ? params.keys : params.values;
  [[unroll]] for (uint i = 0; i < kPreparedHeads; ++i) {
    if (i >= heads) break;
    const Halves result = transformed(kind, transform, own[i]);
    const uint head = first_head + i;
    if (team >= teams || head >= heads) continue;
    store_head(
        kind == kQueries ? query_address(row, head) : cache + cache_offset(page, head, position),
        result);
  }
}
