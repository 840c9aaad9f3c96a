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

HWY_INLINE void store_activations(Floats values, hwy::bfloat16_t* to) {
  constexpr hn::Rebind<hwy::bfloat16_t, decltype(kF32)> kHalves;
  hn::StoreU(hn::DemoteTo(kHalves, values), kHalves, to);
}

template <typename T>
void write_row(const ScaledRow& row, int tokens, int token, T* tile) {
  for (int column = 0; column < row.size(); column += kLanes) {
    store_activations(row.at(column), tile + tile_index(tokens, token, column));
  }
}

/// Adds `columns` columns of a panel, times a tile, to the tile's sums.
template <Type kType>
struct FloatProduct {
  static constexpr int kPairBytes = 2 * kPanelRows * block_bytes(kType);
  static constexpr int kColumnsInStep = 8;

  static int steps(int columns) { return ceil_div(columns, kColumnsInStep); }

  template <int kTokens>
  static HWY_NOINLINE void run(const uint8_t* panel, const Activation<kType>* tile, int columns,
                               float* memory, int stride, Prefetcher& shared_prefetcher) {
    Prefetcher prefetcher = shared_prefetcher;
    TileSums<kTokens> sums(memory, stride);
    for (int first = 0; first < columns; first += kColumnsInStep) {
      prefetcher.step();
      const Activation<kType>* x = tile + tile_index(kTokens, 0, first);
      const Activation<kType>* end = x + std::min(kColumnsInStep, columns - first);
      do {
        add_pair<kTokens>(panel, x, sums.vectors);
        panel += kPairBytes;
      } while ((x += 2) < end);
    }
    sums.store(memory, stride);
    shared_prefetcher = prefetcher;
  }

 private:
  static HWY_INLINE auto load_pairs(const uint8_t* pair, int half) {
    return hn::LoadU(kU32, reinterpret_cast<const uint32_t*>(pair) + half * kLanes);
  }

  static HWY_INLINE Floats load_column(const uint8_t* pair, int column, int half) {
    const int index = column * kPanelRows + half * kLanes;
    if constexpr (kType == Type::f32) {
      return hn::LoadU(kF32, reinterpret_cast<const float*>(pair) + index);
    } else if constexpr (kType == Type::f16) {
      constexpr hn::Rebind<hwy::float16_t, decltype(kF32)> kHalves;
      return hn::PromoteTo(
          kF32, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(pair) + index));
    } else {
      const auto both = load_pairs(pair, half);
      return hn::BitCast(kF32,
                         column == 0 ? hn::ShiftLeft<16>(both) : both & hn::Set(kU32, 0xffff0000U));
    }
  }

  template <int kTokens>
  static HWY_INLINE void add_pair(const uint8_t* pair, const float* x, Floats (&sums)[kTokens][2]) {
    HWY_UNROLL(2)
    for (int column = 0; column < 2; ++column) {
      const Floats upper = load_column(pair, column, 0);
      const Floats lower = load_column(pair, column, 1);
      HWY_UNROLL(12)
      for (int token = 0; token < kTokens; ++token) {
        const Floats activation = splat(x[token * kRun + column]);
        sums[token][0] = hn::MulAdd(upper, activation, sums[token][0]);
        sums[token][1] = hn::MulAdd(lower, activation, sums[token][1]);
      }
    }
  }

  template <int kTokens>
  static HWY_INLINE void add_pair(const uint8_t* pair, const hwy::bfloat16_t* x,
                                  Floats (&sums)[kTokens][2]) {
    constexpr hn::ScalableTag<hwy::bfloat16_t> kBf16;
    HWY_UNROLL(24)
    for (int i = 0; i < 2 * kTokens; ++i) {
      const auto weights = hn::BitCast(kBf16, load_pairs(pair, i % 2));
      const auto activations =
          hn::BitCast(kBf16, hn::Set(kU32, read_as<uint32_t>(x + i / 2 * kRun)));
      Floats& sum = sums[i / 2][i % 2];
      Floats odd = hn::Zero(kF32);
      sum = hn::ReorderWidenMulAccumulate(kF32, weights, activations, sum, odd);
      sum = hn::RearrangeToOddPlusEven(sum, odd);
    }
  }
};

/// The kernels of one float type.
template <Type kType>
struct FloatFormat {
  static void prepare(const ScaledRow& row, int tokens, int token, uint8_t* tile) {
    write_row(row, tokens, token, reinterpret_cast<Activation<kType>*>(tile));
  }

  static void multiply(const PanelProduct& product, int tokens, float* sums) {
    using Product = FloatProduct<kType>;
    const Layout& layout = *product.layout;
    const int tiles = ceil_div(tokens, kFloatTile);
    const uint8_t* chunk = product.panel;
    for (int first = 0; first < layout.columns; first += kChunk) {
      const int width = layout.chunk_width(first);
      const int bytes = layout.chunk_bytes(width);
      Prefetcher prefetcher(chunk + (tiles == 1 ? kPrefetchDistance : bytes), bytes,
                            tiles * Product::steps(width));
      for (int token = 0; token < tokens; token += kFloatTile) {
        const int count = std::min(kFloatTile, tokens - token);
        const auto* tile = reinterpret_cast<const Activation<kType>*>(
            product.operand + token * operand_bytes(layout));
        run_tile<Product, kFloatTile>(count, chunk, tile + first * count, width,
                                      sums + token * kPanelRows, kPanelRows, prefetcher);
      }
      chunk += bytes;
    }
  }
};

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
