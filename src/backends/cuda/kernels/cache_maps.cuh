// The cache as Hopper's copy engine sees it: boxes of one page by 64 columns.
#pragma once

#include "backends/cuda/kernels/hopper.cuh"
#include "backends/cuda/kernels/query_tile.cuh"

namespace quern::cuda {

constexpr int kBoxColumns = 64;
constexpr int kBoxRowBytes = kBoxColumns * 2;
constexpr int kBoxBytes = kPageSize * kBoxRowBytes;

struct CacheMaps {
  CUtensorMap keys;
  CUtensorMap values;
  AttentionParams attention;
};

inline CacheMaps cache_maps(const AttentionParams& params) {
  const auto map_of = [&](const void* cache) {
    return tensor_map({cache, int64_t{params.cache_pages} * params.kv_heads * kPageSize,
                       padded_head_size(params.head_size) * 2, kPageSize, kBoxRowBytes, true});
  };
  return {map_of(params.key_cache), map_of(params.value_cache), params};
}

QUERN_DEVICE int first_page_position(const QueryTile& tile) {
  return tile.first_key(0) / kPageSize * kPageSize;
}

}  // namespace quern::cuda
