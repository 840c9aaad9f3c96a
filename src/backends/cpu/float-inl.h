// Products with panels of floats.
#if defined(QUERN_CPU_FLOAT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_FLOAT_INL_H
#undef QUERN_CPU_FLOAT_INL_H
#else
#define QUERN_CPU_FLOAT_INL_H
#endif

#include <type_traits>

#include "backends/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

constexpr int kFloatTile = kHas32Registers ? 12 : 6;
/// As many as a vector has floats.
constexpr hn::Rebind<hwy::bfloat16_t, decltype(kF32)> kNarrowBf16;

/// Where the processor multiplies pairs of bf16, activations that meet bf16 are rounded to it.
template <Type kType>
constexpr bool kMultipliesPairs = kType == Type::bf16 && HWY_NATIVE_DOT_BF16;

template <Type kType>
using Activation = std::conditional_t<kMultipliesPairs<kType>, hwy::bfloat16_t, float>;

/// Where a tile of `tokens` keeps an activation.
constexpr int tile_index(int tokens, int token, int column) {
  return (column / kRun * tokens + token) * kRun + column % kRun;
}

HWY_INLINE void store_activations(Floats values, float* to) {
  hn::StoreU(values, kF32, to);
}

// As bytes, since they may replace the floats that they were made from.
HWY_INLINE void store_activations(Floats values, hwy::bfloat16_t* to) {
  constexpr hn::Repartition<uint8_t, decltype(kNarrowBf16)> kBytes;
  hn::StoreU(hn::BitCast(kBytes, hn::DemoteTo(kNarrowBf16, values)), kBytes,
             reinterpret_cast<uint8_t*>(to));
}

/// Writes a token's row into a tile, with zeros to the end of its last run.
template <typename T>
void write_row(ScaledRow row, int tokens, int token, T* tile) {
  T* run = tile + token * kRun;
  for (int first = 0; first < row.size(); first += kRun, run += tokens * kRun) {
    HWY_UNROLL(8)
    for (int i = 0; i < kRun; i += kLanes) store_activations(row.at(first + i), run + i);
  }
}

/// The first or second bf16 of each lane.
HWY_INLINE Floats of_pairs(hn::Vec<decltype(kU32)> pairs, int index) {
  return hn::BitCast(kF32,
                     index == 0 ? hn::ShiftLeft<16>(pairs) : pairs & hn::Set(kU32, 0xffff0000U));
}

/// A place in a panel of floats, from which a pair of columns can be read.
template <Type kType>
struct FloatPanel {
  using Element = Activation<kType>;

  HWY_INLINE FloatPanel from(int column) const {
    return {bytes + column * kPanelRows * block_bytes(kType)};
  }
  HWY_INLINE void next_pair() { *this = from(2); }

  HWY_INLINE auto load_pairs(int half) const {
    return hn::LoadU(kU32, reinterpret_cast<const uint32_t*>(bytes) + half * kLanes);
  }
  HWY_INLINE Floats load(int column, int half) const {
    const int index = column * kPanelRows + half * kLanes;
    if constexpr (kType == Type::f32) {
      return hn::LoadU(kF32, reinterpret_cast<const float*>(bytes) + index);
    } else if constexpr (kType == Type::f16) {
      constexpr hn::Rebind<hwy::float16_t, decltype(kF32)> kHalves;
      return hn::PromoteTo(
          kF32, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(bytes) + index));
    } else {
      return of_pairs(load_pairs(half), column);
    }
  }

  const uint8_t* bytes;
};

/// Calls `use` with a panel of at most a chunk's columns, for `tiles` tiles to read. With sixteen
/// registers a tile's sums leave no room to widen weights, so several tiles share a copy in f32.
template <class Panel>
HWY_INLINE void share_panel(const Panel& panel, int columns, int tiles, const auto& use) {
  using WidePanel = FloatPanel<Type::f32>;
  if constexpr (!kHas32Registers && !std::is_same_v<Panel, WidePanel>) {
    if (tiles > 2) {
      HWY_ALIGN float wide[kChunk * kPanelRows];
      for (int first = 0; first < columns; first += kRun) {
        auto pair = panel.from(first);
        const int end = std::min(first + kRun, columns);
        for (int column = first; column < end; column += 2, pair.next_pair()) {
          HWY_UNROLL(4)
          for (int i = 0; i < 4; ++i) {
            hn::Store(pair.load(i / 2, i % 2), kF32, wide + column * kPanelRows + i * kLanes);
          }
        }
      }
      return use(WidePanel{reinterpret_cast<const uint8_t*>(wide)});
    }
  }
  use(panel);
}

/// A tile's part in a product with a panel.
template <typename Element>
struct TileWork {
  const Element* activations = nullptr;
  const Element* next = nullptr;  // those that the next product will read
  int columns = 0;
  float* sums = nullptr;
  bool fresh = false;  // the sums start from zero
};

/// Adds a panel, or only its first vector of rows, times a tile to sums that are `kStride` apart.
/// Steps `ahead` once for each run of columns.
template <int kStride, int kVectors = 2>
class FloatProduct {
 public:
  template <int kTokens, class Panel, class Ahead>
  static HWY_NOINLINE void run(Panel panel, const TileWork<typename Panel::Element>& work,
                               Ahead& ahead) {
    HWY_ALIGN static constexpr float kZeros[kFloatTile * kStride] = {};
    TileSums<kTokens> sums(work.fresh ? kZeros : work.sums, kStride);
    for (int first = 0; first < work.columns; first += kRun) {
      ahead.step();
      auto pair = panel.from(first);
      const auto* x = work.activations + first * kTokens;
      const auto* end = x + std::min(kRun, work.columns - first);
      // A run's cache lines are all needed at once, which a core's own prefetchers do not foresee.
      const auto* coming = first + kRun < work.columns ? x + kRun * kTokens : work.next;
      // Counting takes turns from the multipliers, so whole tiles do less of it.
      if constexpr (kTokens == kFloatTile) {
        while (x + 8 <= end) add_columns<8>(pair, x, coming, sums);
      }
      while (x < end) add_columns<2>(pair, x, coming, sums);
    }
    sums.store(work.sums, kStride);
  }

 private:
  // Moves `pair`, `x` and `coming` past the columns.
  template <int kColumns, int kTokens, typename Element>
  static HWY_INLINE void add_columns(auto& pair, const Element*& x, const Element*& coming,
                                     TileSums<kTokens>& sums) {
    HWY_UNROLL(6)
    for (int i = 0; i < kColumns * kTokens; i += kCacheLine / sizeof(Element)) {
      __builtin_prefetch(coming + i);
    }
    coming += kColumns * kTokens;
    HWY_UNROLL(4)
    for (int column = 0; column < kColumns; column += 2, x += 2, pair.next_pair()) {
      add_pair<kTokens>(pair, x, sums.vectors);
    }
  }

  template <int kTokens>
  static HWY_INLINE void add_pair(const auto& pair, const float* x, Floats (&sums)[kTokens][2]) {
    HWY_UNROLL(2)
    for (int column = 0; column < 2; ++column) {
      const Floats upper = pair.load(column, 0);
      const Floats lower = pair.load(column, 1);
      HWY_UNROLL(12)
      for (int token = 0; token < kTokens; ++token) {
        const Floats activation = splat(x[token * kRun + column]);
        sums[token][0] = hn::MulAdd(upper, activation, sums[token][0]);
        if constexpr (kVectors == 2) sums[token][1] = hn::MulAdd(lower, activation, sums[token][1]);
      }
    }
  }

  template <int kTokens>
  static HWY_INLINE void add_pair(const auto& pair, const hwy::bfloat16_t* x,
                                  Floats (&sums)[kTokens][2]) {
    constexpr hn::ScalableTag<hwy::bfloat16_t> kBf16;
    HWY_UNROLL(24)
    for (int i = 0; i < kVectors * kTokens; ++i) {
      const auto weights = hn::BitCast(kBf16, pair.load_pairs(i % kVectors));
      const auto activations =
          hn::BitCast(kBf16, hn::Set(kU32, read_as<uint32_t>(x + i / kVectors * kRun)));
      Floats& sum = sums[i / kVectors][i % kVectors];
      Floats odd = hn::Zero(kF32);
      sum = hn::ReorderWidenMulAccumulate(kF32, weights, activations, sum, odd);
      sum = hn::RearrangeToOddPlusEven(sum, odd);
    }
  }
};

/// The kernels of one float type.
template <Type kType>
struct FloatFormat {
  using Element = Activation<kType>;

  static void prepare(const ScaledRow& row, int tokens, int token, uint8_t* tile) {
    write_row(row, tokens, token, reinterpret_cast<Element*>(tile));
  }

  static void multiply(const PanelProduct& product, int tokens, float* sums) {
    const Layout& layout = *product.layout;
    const auto tile_at = [&](int token, int column) {
      return reinterpret_cast<const Element*>(product.operand + token * operand_bytes(layout)) +
             column * std::min(kFloatTile, tokens - token);
    };
    const int tiles = ceil_div(tokens, kFloatTile);
    for (int first = 0; first < layout.columns; first += kChunk) {
      const int width = layout.chunk_width(first);
      const int following = first + width < layout.columns ? first + width : 0;
      const auto chunk = FloatPanel<kType>{product.panel}.from(first);
      const int bytes = layout.chunk_bytes(width);
      Prefetcher ahead(chunk.bytes + bytes, bytes, tiles * ceil_div(width, kRun));
      share_panel(chunk, width, tiles, [&](const auto& panel) HWY_ATTR {
        for (int token = 0; token < tokens; token += kFloatTile) {
          const int end = std::min(token + kFloatTile, tokens);
          const TileWork<Element> work{tile_at(token, first),
                                       end < tokens ? tile_at(end, first) : tile_at(0, following),
                                       width, sums + token * kPanelRows};
          run_tile<FloatProduct<kPanelRows>, kFloatTile>(end - token, panel, work, ahead);
        }
      });
    }
  }
};

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
