// Single heads: their norm and rotation, and their place in the cache.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {

/// (cos, sin) times the magnitude.
QUERN_DEVICE float2 rotation(const RopeParams& rope, int position, int pair) {
  // The fast sine is accurate only near zero, so whole turns come off first, with 2 pi in two
  // parts.
  float angle = __fmul_rn(static_cast<float>(position), rope.frequencies[pair]);
  const float turns = rintf(angle * 0.159154943F);
  angle = fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
  return {rope.magnitude * __cosf(angle), rope.magnitude * __sinf(angle)};
}

QUERN_DEVICE float2 rotated(float2 pair, float2 turn) {
  return {pair.x * turn.x - pair.y * turn.y, pair.y * turn.x + pair.x * turn.y};
}

/// Prepares heads of one token, a warp at a time. Lane i holds columns i and i + head / 2, then the
/// same 32 further on.
template <int Padded>
class HeadPreparer {
 public:
  static constexpr int kPairs = Padded / (2 * kWarp);
  struct Head {
    float2 pairs[kPairs];
  };

  /// Reads only weights, so it may come before `await_inputs`.
  QUERN_DEVICE HeadPreparer(const HeadInput& input, int head_size, int position)
      : input_(input), half_(head_size / 2) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int pair = min(column(i), half_ - 1);
      gains_[i] = input.norm.gain != nullptr
                      ? float2{input.norm.gain[pair], input.norm.gain[pair + half_]}
                      : float2{1, 1};
      turns_[i] =
          input.rope.frequencies != nullptr ? rotation(input.rope, position, pair) : float2{1, 0};
    }
  }

  /// `index` counts heads over all rows.
  QUERN_DEVICE Head read(int64_t index) const {
    Head head = {};
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int64_t at = index * 2 * half_ + column(i);
      if (column(i) < half_)
        head.pairs[i] = {load(input_.values, at), load(input_.values, at + half_)};
    }
    return head;
  }

  QUERN_DEVICE void write(const Head& head, Bf16* out) const {
    float factor = 1;
    if (input_.norm.gain != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float2& pair : head.pairs) squares += pair.x * pair.x + pair.y * pair.y;
      factor = rsqrtf(__fdividef(warp_sum(squares), 2 * half_) + input_.norm.epsilon);
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float2 pair =
          rotated({head.pairs[i].x * factor * gains_[i].x, head.pairs[i].y * factor * gains_[i].y},
                  turns_[i]);
      // Lanes past the end of the head hold zeros, which fill the padding.
      const bool padding = column(i) >= half_;
      out[padding ? 2 * column(i) : column(i)] = __float2bfloat16(pair.x);
      out[padding ? 2 * column(i) + 1 : column(i) + half_] = __float2bfloat16(pair.y);
    }
  }

 private:
  QUERN_DEVICE static int column(int i) { return i * kWarp + lane_index(); }

  const HeadInput& input_;
  int half_;
  float2 gains_[kPairs];
  float2 turns_[kPairs];
};

/// One cached head of one sequence.
class CachedHead {
 public:
  QUERN_DEVICE CachedHead(const AttentionParams& params, int span, int kv_head)
      : pages_(params.step.pages +
               params.step.origins[params.cache_group * params.step.span_capacity + span]),
        kv_heads_(params.kv_heads),
        kv_head_(kv_head) {}

  /// The row of either cache that holds a position. Rows are consecutive within a page.
  QUERN_DEVICE int row(unsigned position) const {
    return (pages_[position / kPageSize] * kv_heads_ + kv_head_) * kPageSize + position % kPageSize;
  }

 private:
  const int32_t* pages_;
  int kv_heads_;
  int kv_head_;
};

template <int Padded>
QUERN_DEVICE Bf16* head_at(void* heads, int64_t row) {
  return static_cast<Bf16*>(heads) + row * Padded;
}

/// Scores are kept in base 2. A softmax starts from this rather than minus infinity, so that a row
/// that has seen no key yet gives weights of zero and not NaN.
constexpr float kNoScore = -1e30F;

QUERN_DEVICE float sink_score(const AttentionParams& params, int head) {
  return params.sinks != nullptr ? params.sinks[head] * kLog2E : -INFINITY;
}

/// Calls `use` with the padded head size as a compile-time constant.
template <int Largest, typename Use>
void with_head_size(int head_size, Use use) {
  if constexpr (Largest > 64) {
    if (head_size <= Largest / 2) return with_head_size<Largest / 2>(head_size, use);
  }
  use(std::integral_constant<int, Largest>());
}

}  // namespace quern::cuda
