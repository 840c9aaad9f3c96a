// The queries of one workgroup: kRows neighbours among the pairs of a span's tokens and the heads
// that read one cached head.
#ifndef QUERN_SHADERS_QUERY_TILE_GLSL
#define QUERN_SHADERS_QUERY_TILE_GLSL

struct QueryTile {
  Span span;
  int origin;
  uint kv_head;
  uint first;  // counted through the whole step
  uint count;
} tile;

// Each span starts a tile of its own, and this leaves it enough of them.
uint first_tile_of(int span) { return span_at(span).first_row * params.group / kRows + span; }

// False if there is none. Late tiles go first, since they see the most keys.
bool find_tile() {
  const int spans = ConstInts(params.step.counts).at[2];
  const int tokens = row_count(params.inputs[kQueries].rows);
  const uint tiles = tokens * params.group / kRows + spans;
  if (group_id.x >= tiles) return false;
  const uint index = tiles - 1 - group_id.x;
  int span = 0;
  for (int end = spans; end - span > 1;) {
    const int middle = (span + end) / 2;
    if (first_tile_of(middle) <= index) span = middle;
    else end = middle;
  }
  tile.span = span_at(span);
  tile.origin = origin_of(span);
  tile.kv_head = group_id.z;
  const uint before = (index - first_tile_of(span)) * kRows;
  const uint pairs = tile.span.count * params.group;
  tile.first = tile.span.first_row * params.group + before;
  tile.count = min(pairs - before, kRows);
  return before < pairs;
}

// Rows past the count stand for the last one.
int token_at(uint row) { return int((tile.first + min(row, tile.count - 1)) / params.group); }
uint head_at(uint row) { return tile.kv_head * params.group + (tile.first + row) % params.group; }

Address tile_queries() {
  const uint before = tile.kv_head * params.inputs[kQueries].rows.capacity * params.group;
  return params.queries + uint64_t(before + tile.first) * (2 * kHead);
}

#endif
