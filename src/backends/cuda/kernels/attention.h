#pragma once

#include <cstdint>

#include "backends/cuda/kernels/rows.h"
#include "backends/gpu/step.h"
#include "graph/ops.h"

namespace quern::cuda {

constexpr int kLargestHead = 512;

/// Kernels exist for heads of 64, 128, 256 and 512. Other sizes are padded with zeros.
constexpr int padded_head_size(int head_size) {
  int padded = 64;
  while (padded < head_size) padded *= 2;
  return padded;
}

/// The adjacent columns that share a scale in an 8-bit cache.
constexpr int kQ8Group = 32;

/// Of one head's keys, or of its values.
constexpr int cache_page_bytes(int padded, bool q8) {
  return kPageSize * (q8 ? padded + padded / kQ8Group * 2 : padded * 2);
}

struct HeadInput {
  Operand values;  // [rows, heads, head_size]
  NormParams norm;
  RopeParams rope;
};

struct AttentionParams {
  Step step;
  RowCount rows;  // of queries
  int token_capacity = 0;
  HeadInput query;
  HeadInput key;  // without values, the cache has the step's keys already
  HeadInput value;
  Operand output;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;
  Window window;
  Bounds bounds;  // of the output
  const float* sinks = nullptr;
  const float* relative_keys = nullptr;
  float cap = 0;  // 0: none

  // [pages, kv_heads, kPageSize, padded head size], in bf16 or as q8_cache.cuh says.
  bool q8 = false;
  void* key_cache = nullptr;
  void* value_cache = nullptr;
  int cache_pages = 0;
  int cache_group = 0;

  void* queries = nullptr;  // if `append` is to prepare them: bf16 [rows, heads, padded]

  // For whole sequences whose values need no transform: `hopper_wide_attention` reads them from the
  // step's rows, and `append` leaves them there.
  bool values_in_place = false;

  bool follows_append = false;  // so `decode_attention` cannot read the cache ahead
  // Blocks of `decode_attention` that share a sequence's keys leave their parts here.
  int splits = 1;
  void* partials = nullptr;
  unsigned* arrivals = nullptr;
};

/// Transforms any queries and any keys and values, and writes those to the cache.
void append(const Launch& launch, const AttentionParams& params);
/// Attention for spans of any length, after `append`.
void prompt_attention(const Launch& launch, const AttentionParams& params);
constexpr int kLargestNarrowHead = 128;
/// The Hopper kernels read only a bf16 cache.
void hopper_attention(const Launch& launch, const AttentionParams& params);
/// For heads of just 128, 256 or 512. It prepares its own queries.
void hopper_wide_attention(const Launch& launch, const AttentionParams& params);

/// Sets `splits` so that the GPU is full, and gives the bytes that `partials` needs.
int64_t plan_decode_splits(const Device& device, AttentionParams& params);
/// Attention for each row by itself. With keys, which needs spans of one token, it appends them.
void decode_attention(const Launch& launch, const AttentionParams& params);

/// For a short window with relative keys. It needs no cache, and transforms no head.
void relative_attention(const Launch& launch, const AttentionParams& params);

}  // namespace quern::cuda
