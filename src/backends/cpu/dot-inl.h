// The ways to sum a group's products of codes with activations that are rounded to int8. All are
// exact. Each has:
//   Value                     the type that holds a rounded activation;
//   arranged(rounded)         a vector of them in the order that they are stored;
//   Wide                      how codes are kept while many tokens read them;
//   start(zero, rounded)      what a token's sums start from, given the vectors of its group;
//   first(start, codes)       the first sum;
//   add(sum, codes, quad)     the sum after one more quad of activations;
//   scaled(sum, scale)        the last sum as a float, times the run's scale.
#if defined(QUERN_CPU_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_DOT_INL_H
#undef QUERN_CPU_DOT_INL_H
#else
#define QUERN_CPU_DOT_INL_H
#endif

#include <span>
#include <type_traits>

#include "backends/cpu/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<int16_t> kI16;
using Shorts = hn::Vec<decltype(kI16)>;

/// A sum that starts on the bits of 1.5 * 2^23, where floats are one apart, needs no conversion:
/// one fused multiply-add scales it and takes that start away.
constexpr float kBias = 0x1.8p23F;
constexpr int32_t kBiasBits = std::bit_cast<int32_t>(kBias);

/// The scale of a run of activations. Two of its bits are spared, so that `excess` is exact.
struct RunScale {
  RunScale() = default;
  explicit RunScale(float exact)
      : unit(std::bit_cast<float>(std::bit_cast<uint32_t>(exact) & ~3U)), excess(-kBias * unit) {}

  HWY_INLINE Floats of_biased(Ints sum) const {
    return hn::MulAdd(hn::BitCast(kF32, sum), splat(unit), splat(excess));
  }

  float unit;
  float excess;
};

/// Four bytes in every lane.
template <class Tag>
HWY_INLINE hn::Vec<Tag> splat_word(Tag tag, const void* word) {
  return hn::BitCast(tag, hn::Set(kI32, read_as<int32_t>(word)));
}

template <size_t kVectors>
HWY_INLINE Ints added(std::span<const Ints, kVectors> vectors) {
  Ints sum = vectors[0];
  HWY_UNROLL(8)
  for (size_t i = 1; i < kVectors; ++i) sum = sum + vectors[i];
  return sum;
}

/// What the ways that multiply bytes have in common.
struct ByteDot {
  using Value = int8_t;
  using Start = int32_t;
  using Wide = Codes<8>;

  static HWY_INLINE Ints arranged(Ints rounded) { return rounded; }
  template <class Source>
  static HWY_INLINE Ints first(Start start, const uint8_t* /*codes*/) {
    return hn::Set(kI32, start);
  }
  static HWY_INLINE Floats scaled(Ints sum, const RunScale& scale) { return scale.of_biased(sum); }
};

/// AVX-512 VNNI multiplies unsigned bytes by signed ones.
struct UnsignedDot : ByteDot {
  static HWY_INLINE Start start(int zero, auto rounded) {
    return kBiasBits - zero * hn::ReduceSum(kI32, added(rounded));
  }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, const Value* quad) {
    return hn::SumOfMulQuadAccumulate(kI32, codes, splat_word(kI8, quad), sum);
  }
};

/// NEON multiplies signed bytes.
template <int kZero>
struct SignedDot : ByteDot {
  static HWY_INLINE Start start(int /*zero*/, auto /*rounded*/) { return kBiasBits; }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, const Value* quad) {
    const auto weights = hn::BitCast(kI8, codes - hn::Set(kU8, kZero));
#if HWY_TARGET == HWY_NEON
    asm(".arch_extension dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(splat_word(kI8, quad).raw));
    return sum;
#else
    return hn::SumOfMulQuadAccumulate(kI32, weights, splat_word(kI8, quad), sum);
#endif
  }
};

/// Without VNNI, x86 multiplies pairs of bytes into 16 bits. Small weights can stay there for a
/// whole group: the sums may wrap on the way, since they end within range.
struct ShortPairs : ByteDot {
  // A sum for the front half of each quad, and one for the back half 16 bits above it.
  static HWY_INLINE Start start(int zero, auto rounded) {
    const Ints totals = added(rounded) * hn::Set(kI32, -zero);
    const auto is_back = hn::TestBit(hn::Iota(kI32, 0), hn::Set(kI32, 2));
    const Ints both = hn::IfThenElse(is_back, hn::ShiftLeft<16>(totals), totals);
    const auto sum = static_cast<uint32_t>(hn::ReduceSum(kI32, both));
    return static_cast<int32_t>(sum + (sum & 0x8000U) * 2);  // a negative front borrowed one
  }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, const Value* quad) {
    return hn::BitCast(kI32, hn::BitCast(kI16, sum) +
                                 hn::SatWidenMulPairwiseAdd(kI16, codes, splat_word(kI8, quad)));
  }
  static HWY_INLINE Floats scaled(Ints sum, const RunScale& scale) {
    const Ints whole = hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, sum), hn::Set(kI16, 1));
    return hn::ConvertTo(kF32, whole) * splat(scale.unit);
  }
};

/// A quad's codes in 16 bits each: columns 0 and 2, and columns 1 and 3.
struct ShortQuad {
  static HWY_INLINE ShortQuad of(Bytes codes) {
    const auto pairs = hn::BitCast(hn::ScalableTag<uint16_t>(), codes);
    return {hn::BitCast(kI16, pairs) & hn::Set(kI16, 0xff),
            hn::BitCast(kI16, hn::ShiftRight<8>(pairs))};
  }

  Shorts even;
  Shorts odd;
};

/// One vector's rows of one run as `ShortQuad`s, and then minus the sum of even times odd codes.
struct ShortCodes {
  static constexpr int kHalfBytes = (2 * kQuadsInRun + 1) * kVectorBytes;

  template <class Packed>
  static HWY_INLINE void write(const uint8_t* packed, uint8_t* words) {
    Ints crossed = hn::Zero(kI32);
    HWY_UNROLL(8)
    for (int index = 0; index < kQuadsInRun; ++index, words += 2 * kVectorBytes) {
      const ShortQuad codes = ShortQuad::of(Packed::quad(packed, index));
      hn::Store(hn::BitCast(kU8, codes.even), kU8, words);
      hn::Store(hn::BitCast(kU8, codes.odd), kU8, words + kVectorBytes);
      crossed = crossed - hn::WidenMulPairwiseAdd(kI32, codes.even, codes.odd);
    }
    hn::Store(hn::BitCast(kU8, crossed), kU8, words);
  }

  static HWY_INLINE ShortQuad quad(const uint8_t* words, int index) {
    return {hn::BitCast(kI16, vector(words, 2 * index)),
            hn::BitCast(kI16, vector(words, 2 * index + 1))};
  }
  static HWY_INLINE Ints crossed(const uint8_t* words) {
    return hn::BitCast(kI32, vector(words, 2 * kQuadsInRun));
  }

 private:
  static HWY_INLINE Bytes vector(const uint8_t* words, int index) {
    return hn::Load(kU8, words + index * kVectorBytes);
  }
};

/// Pairs of large weights would saturate 16 bits, so these are multiplied as 16-bit values. Many
/// tokens take half the multiplications by Winograd's identity,
///   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1,
/// whose last terms are summed once for each row and once for each token.
struct WidePairs {
  using Value = int16_t;
  struct Start {
    int32_t plain;
    int32_t crossed;
  };
  using Wide = ShortCodes;

  static HWY_INLINE Ints arranged(Ints rounded) {
    return hn::Per4LaneBlockShuffle<3, 1, 2, 0>(rounded);
  }
  static HWY_INLINE Start start(int zero, auto rounded) {
    Ints twice = hn::Zero(kI32);
    HWY_UNROLL(8)
    for (const Ints x : rounded) twice = twice + x * hn::Reverse2(kI32, x);
    const int32_t plain = -zero * hn::ReduceSum(kI32, added(rounded));
    return {plain, plain - hn::ReduceSum(kI32, twice) / 2};
  }
  template <class Source>
  static HWY_INLINE Ints first(const Start& start, const uint8_t* codes) {
    if constexpr (std::is_same_v<Source, ShortCodes>) {
      return hn::Set(kI32, start.crossed) + ShortCodes::crossed(codes);
    } else {
      return hn::Set(kI32, start.plain);
    }
  }

  static HWY_INLINE Ints add(Ints sum, Bytes bytes, const Value* quad) {
    const ShortQuad codes = ShortQuad::of(bytes);
    return sum + (hn::WidenMulPairwiseAdd(kI32, codes.even, splat_word(kI16, quad)) +
                  hn::WidenMulPairwiseAdd(kI32, codes.odd, splat_word(kI16, quad + 2)));
  }
  static HWY_INLINE Ints add(Ints sum, const ShortQuad& codes, const Value* quad) {
    return sum + hn::WidenMulPairwiseAdd(kI32, codes.even + splat_word(kI16, quad + 2),
                                         codes.odd + splat_word(kI16, quad));
  }
  static HWY_INLINE Floats scaled(Ints sum, const RunScale& scale) {
    return hn::ConvertTo(kF32, sum) * splat(scale.unit);
  }
};

template <int kZero, int kGroup>
#if HWY_ARCH_ARM
using DotFor = SignedDot<kZero>;
#elif HWY_TARGET <= HWY_AVX3_DL
using DotFor = UnsignedDot;
#else
using DotFor = std::conditional_t<kZero * 127 * (kGroup / 2) <= INT16_MAX, ShortPairs, WidePairs>;
#endif

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
