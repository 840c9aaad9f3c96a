#ifndef QUERN_SHADERS_ATTENTION_H
#define QUERN_SHADERS_ATTENTION_H

#include "backends/vulkan/shaders/rope.h"

QUERN_BEGIN_SHARED

// Index AttentionParams::inputs.
const uint kQueries = 0;
const uint kKeys = 1;
const uint kValues = 2;

const int kPreparedHeads = 4;  // by one team of prepare_heads.comp
const int kMostSplits = 32;    // workgroups that share a row's keys

/// Queries, keys or values, and what is done to each head.
struct HeadInput {
  Operand source;
  RowCount rows;
  int heads;
  float epsilon;
  Address gain;  // null for no norm
  RopeParams rope;
};

/// In the cache and among the prepared queries, a head is bf16 and padded with zeros.
struct AttentionParams {
  Step step;  // its origins are those of the cache's group; it has block ends only if they count
  HeadInput inputs[3];
  Address keys;  // [pages, kv_heads, kPageSize, padded head]
  Address values;
  Operand result;
  int head_size;
  int kv_heads;
  int group;  // of query heads, for each cached one
  int behind;
  int ahead;
  float scale;
  Bounds bounds;
  Address sinks;

  // Only for tiled_attention.comp.
  Address queries;  // [kv_heads, rows, group, padded head]

  // Only for row_attention.comp.
  Address relative_keys;
  float cap;
  int splits;
  Address partials;    // [rows, heads, splits, padded head] results over some of the keys
  Address log_totals;  // [rows, heads, splits]
  Address counters;
};

QUERN_END_SHARED

#endif
