// What the prompt attention kernels share: their tiles of queries, and the online softmax.
#pragma once

#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {

/// A block's queries: consecutive (token, head) pairs of one span, over the heads that share one
/// cached head, so that each key is fetched once for all of them.
class QueryTile {
 public:
  /// An upper bound, since each span ends in a partial tile.
  static int most(const AttentionParams& params, int tile_rows) {
    const int queries = params.rows.capacity * (params.heads / params.kv_heads);
    return (queries / tile_rows + params.step.span_capacity) * params.kv_heads;
  }

  QUERN_DEVICE explicit QueryTile(const AttentionParams& params)
      : params_(params), group_(params.heads / params.kv_heads), reciprocal_(~0U / group_ + 1) {}

  /// Moves forward to one of the step's tiles, if it has that many. The whole warp must call this:
  /// it looks at 32 spans at a time.
  template <int TileRows>
  QUERN_DEVICE bool seek(int tile) {
    const Step& step = params_.step;
    const int index = tile / params_.kv_heads;
    const int spans = step.counts->spans;
    if (index >= step.counts->tokens * group_ / TileRows + spans) return false;
    for (; span_index_ < spans; span_index_ += kWarp) {
      const int mine = span_index_ + lane_index();
      const int tiles = mine < spans ? ceil_div(step.spans[mine].count * group_, TileRows) : 0;
      int end = tiles;
#pragma unroll
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const int before = __shfl_up_sync(kAllLanes, end, distance);
        if (lane_index() >= distance) end += before;
      }
      const bool passed = tiles_before_ + end <= index;
      const int skipped = __popc(__ballot_sync(kAllLanes, passed));
      tiles_before_ += __reduce_add_sync(kAllLanes, passed ? tiles : 0);
      if (skipped == kWarp) continue;
      span_index_ += skipped;
      span_ = step.spans[span_index_];
      kv_head_ = tile % params_.kv_heads;
      // The tiles with the most keys start first.
      const int queries = span_.count * group_;
      first_ = (ceil_div(queries, TileRows) - 1 - (index - tiles_before_)) * TileRows;
      count_ = min(TileRows, queries - first_);
      return true;
    }
    return false;
  }

  QUERN_DEVICE int count() const { return count_; }
  QUERN_DEVICE const Span& span() const { return span_; }
  QUERN_DEVICE int kv_head() const { return kv_head_; }
  QUERN_DEVICE CachedHead cached_head() const { return {params_, span_index_, kv_head_}; }

  // A query past the end of the tile stands for the last one.
  QUERN_DEVICE int head(int query) const {
    return kv_head_ * group_ + pair(query) - token(query) * group_;
  }
  QUERN_DEVICE int row(int query) const { return span_.first_row + token(query); }
  /// Counts heads over all rows.
  QUERN_DEVICE int64_t head_index(int query) const {
    return int64_t{row(query)} * params_.heads + head(query);
  }
  QUERN_DEVICE int position(int query) const { return span_.position + token(query); }
  QUERN_DEVICE int first_key(int query) const {
    return max(position(query) - params_.window.behind, 0);
  }
  QUERN_DEVICE int last_key(int query) const {
    return params_.step.last_key(params_.window, span_, row(query));
  }

 private:
  QUERN_DEVICE unsigned pair(int query) const { return first_ + min(query, count_ - 1); }
  QUERN_DEVICE int token(int query) const {
    return group_ == 1 ? pair(query) : __umulhi(pair(query), reciprocal_);
  }

  const AttentionParams& params_;
  int group_;
  unsigned reciprocal_;  // of the group, in 32 fractional bits
  int kv_head_ = 0;
  int span_index_ = 0;
  int tiles_before_ = 0;  // in earlier spans, for one cached head
  Span span_;
  int first_ = 0;
  int count_ = 0;
};

/// The softmax of a warp's 16 queries, from `first` on, over keys that come a tile at a time.
/// Scores and outputs are tensor-core results: [8-column block][4].
class OnlineSoftmax {
 public:
  QUERN_DEVICE OnlineSoftmax(const AttentionParams& params, const QueryTile& tile, int first)
      : scale_(params.scale * kLog2E),
        all_see_from_(tile.first_key(first + 15)),
        all_see_to_(tile.last_key(first)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      first_key_[half] = tile.first_key(first + 8 * half + fragment_row());
      last_key_[half] = tile.last_key(first + 8 * half + fragment_row());
    }
  }

  /// Turns the scores of the keys from `position` on into weights, as `mma`'s first operand, and
  /// shrinks the outputs so far to match. If `Lazy`, weights may pass 1 by some headroom before
  /// that is done, which is seldom after the first tiles.
  template <bool Lazy = false, int KeyBlocks, int OutputBlocks>
  QUERN_DEVICE void weigh(float (&scores)[KeyBlocks][4], int position,
                          uint32_t (&weights)[KeyBlocks / 2][4],
                          float (&outputs)[OutputBlocks][4]) {
    if (position < all_see_from_ || position + KeyBlocks * 8 - 1 > all_see_to_)
      mask(scores, position);
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = -INFINITY;
#pragma unroll
      for (const auto& block : scores)
        largest = fmaxf(largest, fmaxf(block[2 * half], block[2 * half + 1]));
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 2)) * scale_;
      if (largest <= largest_[half] + (Lazy ? kHeadroom : 0)) largest = largest_[half];
      shrink[half] = fast_exp2(largest_[half] - largest);
      largest_[half] = largest;
      total_[half] *= shrink[half];
    }
    if (!Lazy || __any_sync(kAllLanes, shrink[0] != 1 || shrink[1] != 1)) {
#pragma unroll
      for (int i = 0; i < OutputBlocks * 4; ++i) outputs[i / 4][i % 4] *= shrink[i % 4 / 2];
    }
#pragma unroll
    for (int i = 0; i < KeyBlocks * 2; ++i) {
      const int block = i / 2;
      const int half = i % 2;
      const float first = fast_exp2(scores[block][2 * half] * scale_ - largest_[half]);
      const float second = fast_exp2(scores[block][2 * half + 1] * scale_ - largest_[half]);
      total_[half] += first + second;
      weights[block / 2][block % 2 * 2 + half] = pack(first, second);
    }
  }

  /// Adds the sinks, divides, and stores the output columns from `first_column` on.
  template <int OutputBlocks>
  QUERN_DEVICE void finish(const AttentionParams& params, const QueryTile& tile, int first,
                           const float (&outputs)[OutputBlocks][4], int first_column) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first + 8 * half + fragment_row();
      float total = total_[half] + __shfl_xor_sync(kAllLanes, total_[half], 1);
      total += __shfl_xor_sync(kAllLanes, total, 2);
      const float factor =
          1 / (total + fast_exp2(sink_score(params, tile.head(query)) - largest_[half]));
      const int64_t head = tile.head_index(query) * params.head_size;
      const auto pair_of = [&](int block) {
        return clamp(float2{outputs[block][2 * half], outputs[block][2 * half + 1]} * factor,
                     params.bounds);
      };
      if (params.output.f32 || params.head_size % 8 != 0) {
#pragma unroll
        for (int block = 0; block < OutputBlocks; ++block) {
          const int column = first_column + block * 8 + 2 * fragment_pair();
          if (query < tile.count() && column < params.head_size)
            store2(params.output, head + column, pair_of(block));
        }
        continue;
      }
#pragma unroll
      for (int block = 0; block < OutputBlocks; block += 4) {
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) words[i] = pack(pair_of(block + i).x, pair_of(block + i).y);
        const uint4 chunk = transpose_in_row(words);
        const int column = first_column + (block + fragment_pair()) * 8;
        if (query < tile.count() && column < params.head_size)
          *reinterpret_cast<uint4*>(static_cast<Bf16*>(params.output.data) + head + column) = chunk;
      }
    }
  }

 private:
  static constexpr float kHeadroom = 8;  // powers of two

  template <int KeyBlocks>
  QUERN_DEVICE void mask(float (&scores)[KeyBlocks][4], int position) const {
    position += 2 * fragment_pair();
#pragma unroll
    for (int i = 0; i < KeyBlocks * 4; ++i) {
      const int key = i / 4 * 8 + i % 2;
      const int half = i % 4 / 2;
      if (key < first_key_[half] - position || key > last_key_[half] - position)
        scores[i / 4][i % 4] = -INFINITY;
    }
  }

  float scale_;
  int all_see_from_;
  int all_see_to_;
  // For the lane's two queries.
  int first_key_[2];
  int last_key_[2];
  float largest_[2] = {kNoScore, kNoScore};
  float total_[2] = {};  // over this lane's keys
};

}  // namespace quern::cuda
