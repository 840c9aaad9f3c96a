// Writes and reads the pages that head_layout.h describes, in each format.
#if defined(QUERN_CPU_CACHE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_CACHE_INL_H
#undef QUERN_CPU_CACHE_INL_H
#else
#define QUERN_CPU_CACHE_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/float-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// Values are read in pairs of slots. So that the last is never paired with a stale one, each format
// empties the slot after an even slot that it writes.

struct Bf16Page {
  using Panel = FloatPanel<Type::bf16>;
  using Element = Panel::Element;

  static Panel keys(const HeadLayout& head, const uint8_t* page, int slot, int element) {
    return Panel{page + head.keys_at(slot)}.from(element);
  }
  static Panel values(const HeadLayout& head, const uint8_t* page, int element) {
    return {page + head.values_at(element)};
  }

  static void write(const HeadLayout& head, const float* key, const float* value, int slot,
                    uint8_t* page) {
    const int row = slot % kPanelRows;
    auto* keys = reinterpret_cast<uint16_t*>(page + head.keys_at(slot - row));
    for (int first = 0; first < head.size; first += kLanes) {
      const int left = head.size - first;
      HWY_ALIGN hwy::bfloat16_t rounded[kLanes];
      store_activations(load(key + first, left), rounded);
      for (int i = 0; i < std::min(left, kLanes); i += 2) {
        std::memcpy(keys + bf16_index(kPanelRows, row, first + i), rounded + i, sizeof(uint32_t));
      }
      auto* values = reinterpret_cast<uint32_t*>(page + head.values_at(first - first % kPanelRows));
      write_values(load(value + first, left), slot,
                   values + slot / 2 * kPanelRows + first % kPanelRows);
    }
  }

 private:
  static HWY_INLINE void write_values(Floats values, int slot, uint32_t* pairs) {
    const auto high = hn::BitCast(kU32, hn::PromoteTo(kF32, hn::DemoteTo(kNarrowBf16, values)));
    if (slot % 2 == 0) return hn::Store(hn::ShiftRight<16>(high), kU32, pairs);
    hn::Store(high | (hn::Load(kU32, pairs) & hn::Set(kU32, 0xffffU)), kU32, pairs);
  }
};

/// A code times its scale is exact in f32.
class Q8Page {
 public:
  using Element = float;

  /// Each row has its own scale, for a run of columns.
  struct Keys {
    using Element = float;
    struct Columns {
      HWY_INLINE Floats load(int column, int half) const {
        return widened(codes, column, half) * scales[half];
      }
      HWY_INLINE void next_pair() { codes += 2 * kPanelRows; }

      const int8_t* codes;
      Floats scales[2];
    };

    HWY_INLINE Columns from(int column) const {
      const hwy::bfloat16_t* run = scales + column / kRun * kPageSize;
      return {codes + column * kPanelRows,
              {hn::PromoteTo(kF32, hn::LoadU(kNarrowBf16, run)),
               hn::PromoteTo(kF32, hn::LoadU(kNarrowBf16, run + kLanes))}};
    }

    const int8_t* codes;
    const hwy::bfloat16_t* scales;
  };

  /// Each column has its own scale, for all the panel's rows.
  struct Values {
    using Element = float;

    HWY_INLINE Values from(int column) const {
      return {codes + column * kPanelRows, scales + column};
    }
    HWY_INLINE Floats load(int column, int half) const {
      return widened(codes, column, half) *
             of_pairs(hn::Set(kU32, read_as<uint32_t>(scales)), column);
    }
    HWY_INLINE void next_pair() { *this = from(2); }

    const int8_t* codes;
    const uint16_t* scales;
  };

  static Keys keys(const HeadLayout& head, const uint8_t* page, int slot, int element) {
    return {reinterpret_cast<const int8_t*>(page + head.keys_at(slot)) + element * kPanelRows,
            reinterpret_cast<const hwy::bfloat16_t*>(page + head.key_scales_at(element)) + slot};
  }
  static Values values(const HeadLayout& head, const uint8_t* page, int element) {
    return {reinterpret_cast<const int8_t*>(page + head.values_at(element)),
            reinterpret_cast<const uint16_t*>(page + head.value_scales_at(element))};
  }

  static void write(const HeadLayout& head, const float* key, const float* value, int slot,
                    uint8_t* page) {
    const int row = slot % kPanelRows;
    uint8_t* keys = page + head.keys_at(slot - row) + row;
    for (int first = 0; first < head.size; first += kRun) {
      const int count = std::min(kRun, head.size - first);
      int8_t codes[kRun];
      reinterpret_cast<uint16_t*>(page + head.key_scales_at(first))[slot] =
          round(key + first, count, codes);
      for (int i = 0; i < round_up(count, 2); ++i) keys[(first + i) * kPanelRows] = codes[i];

      auto* scales = reinterpret_cast<uint16_t*>(page + head.value_scales_at(first));
      scales[slot | 1] = 0;
      scales[slot] = round(value + first, count, codes);
      for (int i = 0; i < count; i += kPanelRows) {
        std::memcpy(page + head.values_at(first + i) + slot * kPanelRows, codes + i, kPanelRows);
      }
    }
  }

 private:
  static constexpr hn::Rebind<int8_t, decltype(kI32)> kCodes{};

  static HWY_INLINE Floats widened(const int8_t* codes, int column, int half) {
    const auto bytes = hn::LoadU(kCodes, codes + column * kPanelRows + half * kLanes);
    return hn::ConvertTo(kF32, hn::PromoteTo(kI32, bytes));
  }

  // Writes a run's codes, with zeros after the first `count`, and returns its scale.
  static uint16_t round(const float* values, int count, int8_t* codes) {
    Ints largest = hn::Zero(kI32);  // compared as integers, among which NaN is the largest
    for (int i = 0; i < count; i += kLanes) {
      largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(load(values + i, count - i))));
    }
    const float exact = std::bit_cast<float>(hn::ReduceMax(kI32, largest)) / 127;
    // Upward, so that the largest code is still 127.
    const uint16_t nearest = to_bf16(exact);
    const uint16_t scale = nearest + (from_bf16(nearest) < exact ? 1 : 0);
    const Floats inverse = splat(std::isnormal(from_bf16(scale)) ? 1 / from_bf16(scale) : 0);
    for (int i = 0; i < kRun; i += kLanes) {
      const Ints rounded = hn::NearestInt(load(values + i, count - i) * inverse);
      hn::StoreU(hn::DemoteTo(kCodes, rounded), kCodes, codes + i);
    }
    return scale;
  }
};

inline void remember(const HeadLayout& head, const float* key, const float* value, int slot,
                     uint8_t* page) {
  (head.q8 ? Q8Page::write : Bf16Page::write)(head, key, value, slot, page);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
