// The 8-bit cache. A page of one head is codes, [kPageSize, padded], and then bf16 scales,
// [padded / 32, kPageSize]. A code c stands for (c - 128) / 64 times its scale.
#pragma once

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {

/// Rows of a cache, from one to the end of its page.
template <int Padded>
class Q8Rows {
 public:
  QUERN_DEVICE Q8Rows(void* cache, unsigned row) {
    uint8_t* page = static_cast<uint8_t*>(cache) + int64_t{row / kPageSize} * kPageBytes;
    codes_ = page + row % kPageSize * Padded;
    scales_ = reinterpret_cast<uint16_t*>(page + kPageSize * Padded) + row % kPageSize;
  }

  QUERN_DEVICE uint8_t* codes(int row, int column) const { return codes_ + row * Padded + column; }
  QUERN_DEVICE uint16_t* scale(int row, unsigned column) const {
    return scales_ + column / kQ8Group * kPageSize + row;
  }

  /// Rounds a head into the first row, `Count` columns in each of some adjacent lanes. The whole
  /// warp must call this.
  template <int Count>
  QUERN_DEVICE void store(const Bf16* head, bool wanted) const {
    const int column = lane_index() * Count % Padded;
    float2 pairs[Count / 2];
    float largest = kSmallest;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      pairs[i] = widen(reinterpret_cast<const uint32_t*>(head + column)[i]);
      largest = larger(largest, larger(fabsf(pairs[i].x), fabsf(pairs[i].y)));
    }
#pragma unroll
    for (int distance = 1; distance < kQ8Group / Count; distance *= 2)
      largest = larger(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    const Bf16 rounded = __float2bfloat16_ru(largest * (64.0F / 127));
    const float steps = 64 * fast_reciprocal(__bfloat162float(rounded));
    const auto code = [&](float value) { return __float2int_rn(value * steps) + 128; };
    struct alignas(Count) Run {
      uint16_t pairs[Count / 2];
    } run;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) run.pairs[i] = code(pairs[i].x) | code(pairs[i].y) << 8;
    if (!wanted) return;
    *reinterpret_cast<Run*>(codes(0, column)) = run;
    if (column % kQ8Group == 0) *scale(0, column) = __bfloat16_as_ushort(rounded);
  }

 private:
  static constexpr int kPageBytes = cache_page_bytes(Padded, true);
  static constexpr float kSmallest = 1e-30F;  // so that a scale has a reciprocal

  uint8_t* codes_;
  uint16_t* scales_;
};

/// Two bf16 numbers from the codes in the low bytes of a word's halves. Read as bf16, a code is
/// itself times 2^-133, so no conversion is needed.
QUERN_DEVICE uint32_t from_q8(uint32_t codes, uint32_t scales) {
  constexpr uint32_t kTwoTo127 = 0x7f007f00;
  constexpr uint32_t kMinusTwo = 0xc000c000;
  constexpr uint32_t kMinusZero = 0x80008000;
  return pair_fma(pair_fma(codes, kTwoTo127, kMinusTwo), scales, kMinusZero);
}

/// One pair of a run of adjacent codes that share a scale.
QUERN_DEVICE uint32_t from_q8(const uint32_t (&run)[4], int pair, uint32_t scale) {
  return from_q8(__byte_perm(run[pair / 2], 0, pair % 2 == 0 ? 0x4140 : 0x4342),
                 __byte_perm(scale, 0, 0x1010));
}

}  // namespace quern::cuda
