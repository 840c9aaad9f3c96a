// Products of quantized panels with activations that are rounded to int8 a run at a time.
#if defined(QUERN_CPU_INTEGER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_INTEGER_INL_H
#undef QUERN_CPU_INTEGER_INL_H
#else
#define QUERN_CPU_INTEGER_INL_H
#endif

#include <type_traits>
#include <utility>

#include "backends/cpu/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<int16_t> kI16;
using SignedBytes = hn::Vec<decltype(kI8)>;

constexpr int kIntegerTile = kHas32Registers ? 6 : 4;

// The ways to sum a group's products. Each has:
//   start(zero, front, back)  the first sum, given the totals of the activations in the front and
//                             back halves of the group's quads;
//   add(sum, codes, x)        the sum after one more quad;
//   scaled(sum, run)          the last sum as a float, times the run's scale.

/// For dot product instructions. The sum starts on the bits of 1.5 * 2^23, where floats are one
/// apart, and so needs no conversion: one fused multiply-add scales it and takes that start away.
struct BiasedSum {
  static constexpr float kBias = 0x1.8p23F;
  static constexpr int32_t kBiasBits = std::bit_cast<int32_t>(kBias);

  static HWY_INLINE Floats scaled(Ints sum, const Int8Run& run) {
    return hn::MulAdd(hn::BitCast(kF32, sum), splat(run.scale), splat(run.excess));
  }
};

/// AVX-512 VNNI multiplies unsigned bytes by signed ones.
struct UnsignedDot : BiasedSum {
  static int32_t start(int zero, int front, int back) { return kBiasBits - zero * (front + back); }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, SignedBytes x) {
    return hn::SumOfMulQuadAccumulate(kI32, codes, x, sum);
  }
};

/// NEON multiplies signed bytes.
template <int kZero>
struct SignedDot : BiasedSum {
  static int32_t start(int /*zero*/, int /*front*/, int /*back*/) { return kBiasBits; }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, SignedBytes x) {
    return hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kI8, codes - hn::Set(kU8, kZero)), x, sum);
  }
};

/// AVX2 multiplies pairs of bytes into 16 bits. Small weights can stay there for a whole group: the
/// sums may wrap on the way, since they end within range.
struct ShortPairs {
  static int32_t start(int zero, int front, int back) {
    return static_cast<int32_t>(static_cast<uint32_t>(-zero * back) << 16 |
                                static_cast<uint16_t>(-zero * front));
  }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, SignedBytes x) {
    return hn::BitCast(kI32, hn::BitCast(kI16, sum) + hn::SatWidenMulPairwiseAdd(kI16, codes, x));
  }
  static HWY_INLINE Floats scaled(Ints sum, const Int8Run& run) {
    const Ints whole = hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, sum), hn::Set(kI16, 1));
    return hn::ConvertTo(kF32, whole) * splat(run.scale);
  }
};

/// Large weights hand their signs to the activations, so that a pair cannot saturate.
template <int kZero>
struct WidePairs {
  static int32_t start(int /*zero*/, int /*front*/, int /*back*/) { return 0; }
  static HWY_INLINE Ints add(Ints sum, Bytes codes, SignedBytes x) {
    const SignedBytes weights = hn::BitCast(kI8, codes - hn::Set(kU8, kZero));
    const auto pairs = hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, hn::Abs(weights)),
                                                  hn::IfNegativeThenNegOrUndefIfZero(weights, x));
    return sum + hn::WidenMulPairwiseAdd(kI32, pairs, hn::Set(kI16, 1));
  }
  static HWY_INLINE Floats scaled(Ints sum, const Int8Run& run) {
    return hn::ConvertTo(kF32, sum) * splat(run.scale);
  }
};

template <int kZero, int kGroup>
#if HWY_ARCH_ARM
using DotFor = SignedDot<kZero>;
#elif HWY_TARGET <= HWY_AVX3_DL
using DotFor = UnsignedDot;
#else
using DotFor =
    std::conditional_t<kZero * 127 * (kGroup / 2) <= INT16_MAX, ShortPairs, WidePairs<kZero> >;
#endif

/// Keeps the compiler from regrouping a chain of integer sums into a tree, which spills.
HWY_INLINE Ints pinned(Ints sum) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(sum.raw));
#endif
  return sum;
}

/// Rounds one run of a row.
template <class Dot, int kGroup>
HWY_INLINE void round_run(const ScaledRow& row, int first, int zero, Int8Run& run) {
  constexpr int kVectors = kRun / kLanes;
  Floats x[kVectors];
  Ints largest = hn::Zero(kI32);  // compared as integers, among which NaN is the largest
  HWY_UNROLL(8)
  for (int i = 0; i < kVectors; ++i) {
    x[i] = row.at(first + i * kLanes);
    largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(x[i])));
  }
  // Two bits of the scale are spared so that `excess` is exact.
  const float exact = std::bit_cast<float>(hn::ReduceMax(kI32, largest)) / 127;
  run.scale = std::bit_cast<float>(std::bit_cast<uint32_t>(exact) & ~3U);
  run.excess = -BiasedSum::kBias * run.scale;
  const Floats inverse = splat(std::isnormal(run.scale) ? 1 / run.scale : 0);

  // The back half of each quad is totalled 16 bits above the front half.
  const auto is_back = hn::TestBit(hn::Iota(kI32, 0), hn::Set(kI32, 2));
  constexpr hn::Rebind<int8_t, decltype(kI32)> kNarrow;
  HWY_UNROLL(2)
  for (int group = 0; group < kRun / kGroup; ++group) {
    Ints totals = hn::Zero(kI32);
    HWY_UNROLL(8)
    for (int i = group * kGroup / kLanes; i < (group + 1) * kGroup / kLanes; ++i) {
      const Ints rounded = hn::NearestInt(x[i] * inverse);
      hn::StoreU(hn::DemoteTo(kNarrow, rounded), kNarrow, run.values + i * kLanes);
      totals = totals + rounded;
    }
    const int64_t both =
        hn::ReduceSum(kI32, hn::IfThenElse(is_back, hn::ShiftLeft<16>(totals), totals));
    const int front = static_cast<int16_t>(both);
    const auto back = static_cast<int>((both - front) >> 16);
    run.groups[group] = {Dot::start(zero, front, back),
                         run.scale * static_cast<float>(front + back)};
  }
}

/// Adds a chunk of a panel, times a tile, to the tile's sums.
template <class Source, class Dot, int kGroup, bool kHasOffset>
struct IntegerProduct {
  template <int kTokens>
  static HWY_NOINLINE void run(const uint8_t* codes, const ChunkScales& scales, const Int8Run* tile,
                               int width, float* memory, Prefetcher& shared_prefetcher) {
    Prefetcher prefetcher = shared_prefetcher;
    TileSums<kTokens> sums(memory, kPanelRows);
    for (int first = 0; first < width; first += kRun) {
      prefetcher.step();
      HWY_UNROLL(2)
      for (int group = 0; group < kRun / kGroup; ++group) {
        add_group<kTokens>(codes, scales, tile, first + group * kGroup, group, sums.vectors);
      }
      codes += 2 * Source::kHalfBytes;
      tile += kTokens;
    }
    sums.store(memory, kPanelRows);
    shared_prefetcher = prefetcher;
  }

 private:
  template <int kTokens>
  static HWY_INLINE void add_group(const uint8_t* codes, const ChunkScales& scales,
                                   const Int8Run* runs, int column, int group,
                                   Floats (&sums)[kTokens][2]) {
    constexpr int kQuads = kGroup / kQuad;
    Ints dots[kTokens][2];
    HWY_UNROLL(6)
    for (int token = 0; token < kTokens; ++token) {
      dots[token][0] = dots[token][1] = hn::Set(kI32, runs[token].groups[group].start);
    }
    HWY_UNROLL(8)
    for (int quad = group * kQuads; quad < (group + 1) * kQuads; ++quad) {
      const Bytes upper = Source::quad(codes, quad);
      const Bytes lower = Source::quad(codes + Source::kHalfBytes, quad);
      HWY_UNROLL(6)
      for (int token = 0; token < kTokens; ++token) {
        const SignedBytes x =
            hn::BitCast(kI8, hn::Set(kI32, read_as<int32_t>(runs[token].values + quad * kQuad)));
        dots[token][0] = pinned(Dot::add(dots[token][0], upper, x));
        dots[token][1] = pinned(Dot::add(dots[token][1], lower, x));
      }
    }
    HWY_UNROLL(12)
    for (int i = 0; i < 2 * kTokens; ++i) {
      const Int8Run& run = runs[i / 2];
      Floats& sum = sums[i / 2][i % 2];
      sum = hn::MulAdd(Dot::scaled(dots[i / 2][i % 2], run), scales.scale(column, i % 2), sum);
      if constexpr (kHasOffset) {
        sum = hn::MulAdd(splat(run.groups[group].total), scales.offset(column, i % 2), sum);
      }
    }
  }
};

/// The kernels of one kind of codes. `kGroup` is the scheme's group, up to a run.
template <class Packed, int kGroup, bool kHasOffset>
struct IntegerFormat {
  using Dot = DotFor<Packed::kZero, kGroup>;
  using Wide = Codes<8>;

  static void prepare(const ScaledRow& row, int tokens, int token, uint8_t* tile) {
    Int8Run* run = reinterpret_cast<Int8Run*>(tile) + token;
    for (int first = 0; first < row.size(); first += kRun, run += tokens) {
      round_run<Dot, kGroup>(row, first, Packed::kZero, *run);
    }
  }

  static void multiply(const PanelProduct& product, int tokens, float* sums) {
    const Layout& layout = *product.layout;
    const auto* operand = reinterpret_cast<const Int8Run*>(product.operand);
    const int tiles = ceil_div(tokens, kIntegerTile);
    HWY_ALIGN uint8_t wide[kChunk * kPanelRows];
    ChunkScales scales;
    const uint8_t* chunk = product.panel;
    for (int first = 0; first < layout.columns; first += kChunk) {
      const int width = layout.chunk_width(first);
      const int bytes = layout.chunk_bytes(width);
      Prefetcher prefetcher(chunk + bytes + kPrefetchDistance, bytes, tiles * width / kRun);
      scales.read(layout, chunk, width);
      const uint8_t* codes = std::exchange(chunk, chunk + bytes);
      if (tokens == 1) {
        IntegerProduct<Packed, Dot, kGroup, kHasOffset>::template run<1>(
            codes, scales, operand + first / kRun, width, sums, prefetcher);
        continue;
      }
      if constexpr (!std::is_same_v<Packed, Wide>) {
        widen_codes<Packed>(codes, width / kRun, wide);
        codes = wide;
      }
      for (int token = 0; token < tokens; token += kIntegerTile) {
        const int count = std::min(kIntegerTile, tokens - token);
        const Int8Run* tile = operand + (token * layout.columns + first * count) / kRun;
        run_tile<IntegerProduct<Wide, Dot, kGroup, kHasOffset>, kIntegerTile>(
            count, codes, scales, tile, width, sums + token * kPanelRows, prefetcher);
      }
    }
  }
};

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
