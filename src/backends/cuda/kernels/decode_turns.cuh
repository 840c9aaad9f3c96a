// A warp's 16 keys and values in `decode_attention`, on their way from either kind of cache into
// tensor-core fragments.
//
// Of the keys, a lane holds rows fragment_row() and 8 further, in chunks of 8 columns that start at
// `key_column`. Of the values it holds rows 2 fragment_pair(), the next, and both 8 further, in the
// 8 columns from 8 fragment_row() on in each slab of 64.
#pragma once

#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {

constexpr int kTurn = 16;

/// The part of a cached head that a warp reads.
struct KeyRange {
  int first;
  int end;
  int first_column;

  QUERN_DEVICE bool has(int position) const { return position >= first && position < end; }
};

template <int Padded, int Columns>
class Bf16Turn {
 public:
  QUERN_DEVICE static void prefetch(void* cache, int row, const KeyRange& range) {
    constexpr int kLineColumns = 64;
    const Bf16* head = head_at<Padded>(cache, row + lane_index() % kTurn);
#pragma unroll
    for (int column = 0; column < Columns; column += kLineColumns)
      prefetch_line(head + range.first_column + column);
  }

  QUERN_DEVICE void load_keys(void* cache, int row, int position, const KeyRange& range) {
#pragma unroll
    for (int i = 0; i < kSlabs * 4; ++i) {
      keys_[i / 2][i % 2] =
          load_chunk(cache, row, position, range, i % 2 * 8 + fragment_row(), key_column(i / 2));
    }
  }

  QUERN_DEVICE void load_values(void* cache, int row, int position, const KeyRange& range) {
#pragma unroll
    for (int i = 0; i < kSlabs * 4; ++i) {
      const int key = i % 4 / 2 * 8 + 2 * fragment_pair() + i % 2;
      values_[i / 4][i % 4] =
          load_chunk(cache, row, position, range, key, i / 4 * 64 + 8 * fragment_row());
    }
  }

  QUERN_DEVICE static int key_column(int chunk) { return chunk * 32 + 8 * fragment_pair(); }

  /// Two adjacent columns of one key.
  QUERN_DEVICE uint32_t key_pair(int half, int chunk, int pair) const {
    return keys_[chunk][half].pairs[pair];
  }

  /// One column of two adjacent values, which is zero for those outside the range.
  QUERN_DEVICE uint32_t value_pair(int half, int slab, int column, int /*position*/,
                                   const KeyRange& /*range*/) const {
    const Chunk* two_keys = values_[slab] + 2 * half;
    return __byte_perm(two_keys[0].pairs[column / 2], two_keys[1].pairs[column / 2],
                       column % 2 == 0 ? 0x5410 : 0x7632);
  }

 private:
  static constexpr int kSlabs = Columns / 64;
  struct alignas(16) Chunk {
    uint32_t pairs[4];
  };

  QUERN_DEVICE static Chunk load_chunk(void* cache, int row, int position, const KeyRange& range,
                                       int key, int column) {
    Chunk chunk = {};
    if (range.has(position + key))
      load_once(chunk.pairs, head_at<Padded>(cache, row + key) + range.first_column + column);
    return chunk;
  }

  Chunk keys_[kSlabs * 2][2];  // [chunk][key]
  Chunk values_[kSlabs][4];    // [slab][key]
};

/// Any code is a finite number, so whole turns are loaded, and only scales need a mask.
template <int Padded, int Columns>
class Q8Turn {
 public:
  QUERN_DEVICE static void prefetch(void* cache, int row, const KeyRange& range) {
    const Q8Rows<Padded> rows(cache, row);
    prefetch_line(rows.codes(lane_index() % kTurn, range.first_column));
    prefetch_line(rows.scale(0, range.first_column + lane_index() * kQ8Group % Columns));
  }

  QUERN_DEVICE void load_keys(void* cache, int row, int position, const KeyRange& range) {
    if (position >= range.end) return;
    const Q8Rows<Padded> rows(cache, row);
#pragma unroll
    for (int i = 0; i < kSlabs * 2; ++i) {
      const int key = i % 2 * 8 + fragment_row();
      const int column = range.first_column + key_column(i / 2 * 2);
      load_once(keys_[i / 2][i % 2], rows.codes(key, column));
      key_scales_[i / 2][i % 2] = __ldcg(rows.scale(key, column));
    }
  }

  QUERN_DEVICE void load_values(void* cache, int row, int position, const KeyRange& range) {
    if (position >= range.end) return;
    const Q8Rows<Padded> rows(cache, row);
#pragma unroll
    for (int i = 0; i < kSlabs * 2; ++i) {
      const int key = i % 2 * 8 + 2 * fragment_pair();
      const int column = range.first_column + i / 2 * 64 + 8 * fragment_row();
      load_once(values_[i / 2][i % 2][0], rows.codes(key, column));
      load_once(values_[i / 2][i % 2][1], rows.codes(key + 1, column));
      value_scales_[i / 2][i % 2] = __ldcg(reinterpret_cast<uint32_t*>(rows.scale(key, column)));
    }
  }

  QUERN_DEVICE static int key_column(int chunk) {
    return chunk / 2 * 64 + 16 * fragment_pair() + chunk % 2 * 8;
  }

  QUERN_DEVICE uint32_t key_pair(int half, int chunk, int pair) const {
    return from_q8(keys_[chunk / 2][half], chunk % 2 * 4 + pair, key_scales_[chunk / 2][half]);
  }

  QUERN_DEVICE uint32_t value_pair(int half, int slab, int column, int position,
                                   const KeyRange& range) const {
    const int key = position + half * 8 + 2 * fragment_pair();
    const uint32_t mask = (range.has(key) ? 0xffffU : 0) | (range.has(key + 1) ? 0xffff0000U : 0);
    const auto& two_keys = values_[slab][half];
    const uint32_t two_columns = __byte_perm(two_keys[0][column / 4], two_keys[1][column / 4],
                                             column % 4 < 2 ? 0x5410 : 0x7632);
    return from_q8(__byte_perm(two_columns, 0, column % 2 == 0 ? 0x4240 : 0x4341),
                   value_scales_[slab][half] & mask);
  }

 private:
  static constexpr int kSlabs = Columns / 64;

  // [slab][half of the keys]
  uint32_t keys_[kSlabs][2][4];
  uint32_t key_scales_[kSlabs][2];
  uint32_t values_[kSlabs][2][2][2];
  uint32_t value_scales_[kSlabs][2];
};

}  // namespace quern::cuda
