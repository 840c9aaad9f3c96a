// Single heads: their norm and rotation, and their place in the cache.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/q8_cache.cuh"

namespace quern::cuda {

/// What a token's pairs turn by.
class Place {
 public:
  QUERN_DEVICE Place(const RopeParams& rope, const Step& step, int token, int position) {
    if (rope.by_coordinates) {
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) axes_[axis] = step.coordinates[token * kAxes + axis];
    } else {
      axes_[0] = axes_[1] = axes_[2] = position;
    }
  }

  /// (cos, sin) times the magnitude.
  QUERN_DEVICE float2 rotation(const RopeParams& rope, int pair, float frequency) const {
    const float along = pair < rope.axis_ends[0]   ? axes_[0]
                        : pair < rope.axis_ends[1] ? axes_[1]
                                                   : axes_[2];
    // The fast sine is accurate only near zero, so whole turns come off first, with 2 pi in two
    // parts. Adding 1.5 * 2^23 rounds to a whole number.
    constexpr float kRounder = 12582912;
    float angle = __fmul_rn(along, frequency);
    const float turns = __fadd_rn(fmaf(angle, 0.159154943F, kRounder), -kRounder);
    angle = fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
    return {rope.magnitude * __cosf(angle), rope.magnitude * __sinf(angle)};
  }

 private:
  float axes_[kAxes];
};

QUERN_DEVICE float2 rotated(float2 pair, float2 turn) {
  return {pair.x * turn.x - pair.y * turn.y, pair.y * turn.x + pair.x * turn.y};
}

/// Prepares bf16 heads. A team of adjacent lanes shares one: each lane holds a run of `Pairs`
/// columns in its first half, and those that they pair with in the second.
template <int Padded, int Pairs = Padded / (2 * kWarp)>
class HeadPreparer {
 public:
  static constexpr int kLanes = Padded / (2 * Pairs);
  struct alignas(4 * ((Pairs + 1) / 2)) Run {
    uint32_t words[(Pairs + 1) / 2];
  };
  struct Head {
    Run halves[2];
  };

  // These two read only weights and the step, so they may come before `await_inputs`.
  QUERN_DEVICE HeadPreparer(const HeadInput& input, int head_size)
      : input_(input), half_(head_size / 2) {
    if (input.norm.gain != nullptr) {
      load_run(input.norm.gain, gains_[0]);
      load_run(input.norm.gain + half_, gains_[1]);
    } else {
#pragma unroll
      for (int i = 0; i < Pairs; ++i) gains_[0][i] = gains_[1][i] = 1;
    }
    if (input.rope.frequencies != nullptr) load_run(input.rope.frequencies, frequencies_);
  }
  QUERN_DEVICE void turn_to(const Place& place) {
#pragma unroll
    for (int i = 0; i < Pairs; ++i)
      turns_[i] = place.rotation(input_.rope, column(i), frequencies_[i]);
  }

  /// `index` counts heads over all rows.
  QUERN_DEVICE static Head read(const HeadInput& input, int head_size, int64_t index) {
    const int half = head_size / 2;
    const uint16_t* first =
        static_cast<const uint16_t*>(input.values.data) + index * 2 * half + column(0);
    Head head = {};
    if (in_whole_runs(half)) {
      if (column(0) < half)
        head = {
            {*reinterpret_cast<const Run*>(first), *reinterpret_cast<const Run*>(first + half)}};
      return head;
    }
#pragma unroll
    for (int i = 0; i < Pairs; ++i) {
      if (column(i) >= half) continue;
      head.halves[0].words[i / 2] |= uint32_t{first[i]} << i % 2 * 16;
      head.halves[1].words[i / 2] |= uint32_t{first[i + half]} << i % 2 * 16;
    }
    return head;
  }

  /// Norms and rotates. The whole warp must call this.
  QUERN_DEVICE Head transform(const Head& head) const {
    float2 pairs[2 * ((Pairs + 1) / 2)] = {};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < Pairs; ++i) {
      const float2 first = widen(head.halves[0].words[i / 2]);
      const float2 second = widen(head.halves[1].words[i / 2]);
      pairs[i] = i % 2 == 0 ? float2{first.x, second.x} : float2{first.y, second.y};
      squares += pairs[i].x * pairs[i].x + pairs[i].y * pairs[i].y;
    }
    float factor = 1;
    if (input_.norm.gain != nullptr)
      factor = rsqrtf(__fdividef(warp_sum<kLanes>(squares), 2 * half_) + input_.norm.epsilon);
#pragma unroll
    for (int i = 0; i < Pairs; ++i)
      pairs[i] =
          rotated({pairs[i].x * gains_[0][i], pairs[i].y * gains_[1][i]}, turns_[i]) * factor;
    Head result;
#pragma unroll
    for (int i = 0; i < Pairs; i += 2) {
      result.halves[0].words[i / 2] = pack(pairs[i].x, pairs[i + 1].x);
      result.halves[1].words[i / 2] = pack(pairs[i].y, pairs[i + 1].y);
    }
    return result;
  }

  /// Lanes past the head's end hold zeros, which fill the padding.
  QUERN_DEVICE static void write(const Head& head, int head_size, Bf16* out) {
    const int half = head_size / 2;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Run& run = head.halves[side];
      if (in_whole_runs(half)) {
        const int at = column(0) < half ? column(0) + side * half : 2 * column(0) + side * Pairs;
        *reinterpret_cast<Run*>(out + at) = run;
        continue;
      }
#pragma unroll
      for (int i = 0; i < Pairs; ++i) {
        const int at = column(i) < half ? column(i) + side * half : 2 * column(i) + side;
        reinterpret_cast<uint16_t*>(out)[at] = run.words[i / 2] >> i % 2 * 16;
      }
    }
  }

 private:
  QUERN_DEVICE static int column(int i) { return lane_index() % kLanes * Pairs + i; }
  QUERN_DEVICE static bool in_whole_runs(int half) { return Pairs > 1 && half % Pairs == 0; }

  QUERN_DEVICE void load_run(const float* vector, float (&run)[Pairs]) const {
    if constexpr (Pairs >= 4) {
      if (in_whole_runs(half_))
        return load({const_cast<float*>(vector), true}, min(column(0), half_ - Pairs), run);
    }
#pragma unroll
    for (int i = 0; i < Pairs; ++i) run[i] = vector[min(column(i), half_ - 1)];
  }

  const HeadInput& input_;
  int half_;
  float gains_[2][Pairs];
  float frequencies_[Pairs] = {};
  float2 turns_[Pairs];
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

/// Only whole pages do, since the rows after a sequence may hold a NaN.
QUERN_DEVICE bool value_stays_in_place(const AttentionParams& params, const Span& span,
                                       int position) {
  return params.values_in_place && (position | (kPageSize - 1)) < span.count;
}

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
template <int Largest, int Smallest = 64, typename Use>
void with_head_size(int head_size, Use use) {
  if constexpr (Largest > Smallest) {
    if (head_size <= Largest / 2) return with_head_size<Largest / 2, Smallest>(head_size, use);
  }
  use(std::integral_constant<int, Largest>());
}

/// The same with a second constant, which says whether the cache is 8-bit.
template <typename Use>
void with_cache_layout(const AttentionParams& params, Use use) {
  with_head_size<kLargestHead>(params.head_size, [&](auto padded) {
    if (params.q8) return use(padded, std::true_type());
    use(padded, std::false_type());
  });
}

}  // namespace quern::cuda
