// Products of quantized panels with activations that are rounded to int8 a run at a time.
#if defined(QUERN_CPU_INTEGER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_INTEGER_INL_H
#undef QUERN_CPU_INTEGER_INL_H
#else
#define QUERN_CPU_INTEGER_INL_H
#endif

#include <type_traits>
#include <utility>

#include "backends/cpu/dot-inl.h"
#include "backends/cpu/read_ahead.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

constexpr int kIntegerTile = kHas32Registers ? 6 : 4;

/// That way an Ice Lake core reads 18 GB/s where it would read 13, but Zen 5 loses a fifth.
inline bool reads_pages_side_by_side() {
#if HWY_ARCH_X86
  return kLanes == 16 && !__builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// Keeps the compiler from regrouping a chain of integer sums into a tree, which spills.
HWY_INLINE Ints pinned(Ints sum) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(sum.raw));
#endif
  return sum;
}

/// A run of one token's activations, rounded to int8, for weights in groups of `kGroup`.
template <class Dot, int kGroup>
struct RoundedRun {
  struct Group {
    typename Dot::Start start;  // which cancels the codes' zero
    float total;                // of the activations, which the weights' offset multiplies
  };

  HWY_INLINE void round(const ScaledRow& row, int first, int zero) {
    constexpr int kVectors = kRun / kLanes;
    Floats x[kVectors];
    Ints largest = hn::Zero(kI32);  // compared as integers, among which NaN is the largest
    HWY_UNROLL(8)
    for (int i = 0; i < kVectors; ++i) {
      x[i] = row.at(first + i * kLanes);
      largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(x[i])));
    }
    scale = RunScale(std::bit_cast<float>(hn::ReduceMax(kI32, largest)) / 127);
    // Otherwise the values become zeros, whose sums cannot overflow, and the scale keeps any NaN.
    const bool usable = std::isnormal(scale.unit);
    const Floats inverse = splat(usable ? 1 / scale.unit : 0);
    const Floats kept = hn::BitCast(kF32, hn::Set(kI32, usable ? -1 : 0));

    constexpr hn::Rebind<typename Dot::Value, decltype(kI32)> kNarrow;
    Ints rounded[kVectors];
    HWY_UNROLL(8)
    for (int i = 0; i < kVectors; ++i) {
      rounded[i] = hn::NearestInt(hn::And(x[i], kept) * inverse);
      hn::StoreU(hn::DemoteTo(kNarrow, Dot::arranged(rounded[i])), kNarrow, values + i * kLanes);
    }
    HWY_UNROLL(2)
    for (int group = 0; group < kRun / kGroup; ++group) {
      const std::span<const Ints, kGroup / kLanes> own(rounded + group * kGroup / kLanes,
                                                       kGroup / kLanes);
      groups[group] = {Dot::start(zero, own),
                       scale.unit * static_cast<float>(hn::ReduceSum(kI32, added(own)))};
    }
  }

  typename Dot::Value values[kRun];
  RunScale scale;
  Group groups[kRun / kGroup];
};

/// Adds a chunk of a panel, times a tile, to the tile's sums.
template <class Source, class Dot, int kGroup, bool kHasOffset>
struct IntegerProduct {
  using Run = RoundedRun<Dot, kGroup>;

  template <int kTokens>
  static HWY_NOINLINE void run(const uint8_t* codes, const ChunkScales<kHasOffset>& scales,
                               const Run* tile, int width, float* memory, ReadAhead& shared_ahead) {
    ReadAhead ahead = shared_ahead;
    TileSums<kTokens> sums(memory, kPanelRows);
    for (int first = 0; first < width; first += kRun) {
      ahead.step();
      HWY_UNROLL(2)
      for (int group = 0; group < kRun / kGroup; ++group) {
        add_group<kTokens>(codes, scales, tile, first + group * kGroup, group, sums.vectors);
      }
      codes += 2 * Source::kHalfBytes;
      tile += kTokens;
    }
    sums.store(memory, kPanelRows);
    shared_ahead = ahead;
  }

 private:
  template <int kTokens>
  static HWY_INLINE void add_group(const uint8_t* codes, const ChunkScales<kHasOffset>& scales,
                                   const Run* runs, int column, int group,
                                   Floats (&sums)[kTokens][2]) {
    constexpr int kQuads = kGroup / kQuad;
    Ints dots[kTokens][2];
    HWY_UNROLL(12)
    for (int i = 0; i < 2 * kTokens; ++i) {
      dots[i / 2][i % 2] = Dot::template first<Source>(runs[i / 2].groups[group].start,
                                                       codes + i % 2 * Source::kHalfBytes);
    }
    HWY_UNROLL(8)
    for (int quad = group * kQuads; quad < (group + 1) * kQuads; ++quad) {
      const auto upper = Source::quad(codes, quad);
      const auto lower = Source::quad(codes + Source::kHalfBytes, quad);
      HWY_UNROLL(6)
      for (int token = 0; token < kTokens; ++token) {
        const auto* x = runs[token].values + quad * kQuad;
        dots[token][0] = pinned(Dot::add(dots[token][0], upper, x));
        dots[token][1] = pinned(Dot::add(dots[token][1], lower, x));
      }
    }
    HWY_UNROLL(12)
    for (int i = 0; i < 2 * kTokens; ++i) {
      const Run& run = runs[i / 2];
      Floats& sum = sums[i / 2][i % 2];
      sum =
          hn::MulAdd(Dot::scaled(dots[i / 2][i % 2], run.scale), scales.scale(column, i % 2), sum);
      if constexpr (kHasOffset) {
        sum = hn::MulAdd(splat(run.groups[group].total), scales.offset(column, i % 2), sum);
      }
    }
  }
};

/// Rewrites a chunk's codes, for when many tokens will read them.
template <class Packed, class Wide>
HWY_NOINLINE void widen_codes(const uint8_t* HWY_RESTRICT packed, int runs,
                              uint8_t* HWY_RESTRICT wide) {
  for (int half = 0; half < 2 * runs; ++half) {
    Wide::template write<Packed>(packed + half * Packed::kHalfBytes,
                                 wide + half * Wide::kHalfBytes);
  }
}

/// The kernels of one kind of codes. `kGroup` is the scheme's group, up to a run.
template <class Packed, int kGroup, bool kHasOffset>
struct IntegerFormat {
  using Dot = DotFor<Packed::kZero, kGroup>;
  using Wide = typename Dot::Wide;
  using Run = RoundedRun<Dot, kGroup>;
  static_assert(sizeof(Run) <= kRoundedRunBytes);

  static void prepare(const ScaledRow& row, int tokens, int token, uint8_t* tile) {
    Run* run = reinterpret_cast<Run*>(tile) + token;
    for (int first = 0; first < row.size(); first += kRun, run += tokens) {
      run->round(row, first, Packed::kZero);
    }
  }

  static void multiply(const PanelProduct& product, int tokens, float* sums) {
    const Layout& layout = *product.layout;
    const int tiles = ceil_div(tokens, kIntegerTile);
    const auto tile_at = [&](int token, int count, int first) {
      return reinterpret_cast<const Run*>(product.operand + token * operand_bytes(layout)) +
             first / kRun * count;
    };
    HWY_ALIGN uint8_t wide[kChunk / kRun * 2 * Wide::kHalfBytes];
    ChunkScales<kHasOffset> scales;
    const uint8_t* chunk = product.panel;
    for (int first = 0; first < layout.columns; first += kChunk) {
      const int width = layout.chunk_width(first);
      const int bytes = layout.chunk_bytes(width);
      ReadAhead ahead(chunk, bytes, tiles * width / kRun, reads_pages_side_by_side());
      scales.read(layout, chunk, width);
      const uint8_t* codes = std::exchange(chunk, chunk + bytes);
      if (tokens == 1) {
        IntegerProduct<Packed, Dot, kGroup, kHasOffset>::template run<1>(
            codes, scales, tile_at(0, 1, first), width, sums, ahead);
        continue;
      }
      if constexpr (!std::is_same_v<Packed, Wide>) {
        widen_codes<Packed, Wide>(codes, width / kRun, wide);
        codes = wide;
      }
      for (int token = 0; token < tokens; token += kIntegerTile) {
        const int count = std::min(kIntegerTile, tokens - token);
        run_tile<IntegerProduct<Wide, Dot, kGroup, kHasOffset>, kIntegerTile>(
            count, codes, scales, tile_at(token, count, first), width, sums + token * kPanelRows,
            ahead);
      }
    }
  }
};

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
