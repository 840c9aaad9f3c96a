// Reading the codes and scales of a quantized chunk, as layout.h describes them.
#if defined(QUERN_CPU_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_UNPACK_INL_H
#undef QUERN_CPU_UNPACK_INL_H
#else
#define QUERN_CPU_UNPACK_INL_H
#endif

#include "backends/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<uint8_t> kU8;
using Bytes = hn::Vec<decltype(kU8)>;

/// Reads codes as unsigned bytes that exceed the weights, in units of their scale, by `kZero`.
template <int kBits, Codebook kCodebook = Codebook::linear>
struct Codes {
  static constexpr int kZero = kCodebook == Codebook::linear ? 1 << (kBits - 1)
                               : kCodebook == Codebook::fp4  ? 16
                                                             : 128;
  static constexpr int kHalfBytes = kBits * kVectorBytes;  // one vector's rows of one run

  static HWY_INLINE Bytes quad(const uint8_t* words, int index) {
    constexpr int kLow = low_field_bits(kBits);
    Bytes codes = field<kLow, 0>(words, index);
    if constexpr (kBits > kLow) {
      codes = codes | field<kBits - kLow, kLow>(words + kLow * kVectorBytes, index);
    }
    if constexpr (kCodebook == Codebook::linear) return codes;
    return hn::TableLookupBytes(hn::LoadDup128(kU8, kCodebook == Codebook::fp4 ? kFp4 : kNonlinear),
                                codes);
  }

  /// Rewrites one vector's rows of one run with eight bits to a code.
  template <class Packed>
  static HWY_INLINE void write(const uint8_t* packed, uint8_t* words)
    requires(kBits == 8)
  {
    HWY_UNROLL(8)
    for (int index = 0; index < kQuadsInRun; ++index) {
      hn::Store(Packed::quad(packed, index), kU8, words + index * kVectorBytes);
    }
  }

 private:
  // `code_value` plus kZero. FP4 is doubled to make it whole; the matrix's multiplier undoes that.
  alignas(16) static constexpr uint8_t kFp4[] = {16, 17, 18, 19, 20, 22, 24, 28,
                                                 16, 15, 14, 13, 12, 10, 8,  4};
  alignas(16) static constexpr uint8_t kNonlinear[] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                       129, 141, 153, 166, 181, 197, 217, 241};

  // A quad's field of `kWidth` bits, moved to bit `kPlace` of each byte.
  template <int kWidth, int kPlace>
  static HWY_INLINE Bytes field(const uint8_t* words, int index) {
    const Bytes word = hn::LoadU(kU8, words + index % kWidth * kVectorBytes);
    if constexpr (kWidth == 8) return word;
    const int shift = index / kWidth * kWidth - kPlace;
    auto wide = hn::BitCast(kU32, word);  // x86 cannot shift bytes
    if (shift > 0) wide = hn::ShiftRightSame(wide, shift);
    if (shift < 0) wide = hn::ShiftLeftSame(wide, -shift);
    return hn::BitCast(kU8, wide) &
           hn::Set(kU8, static_cast<uint8_t>(((1 << kWidth) - 1) << kPlace));
  }
};

/// A chunk's scales and offsets as floats, for codes that are centred on their `kZero`.
template <bool kHasOffset>
class ChunkScales {
 public:
  void read(const Layout& layout, const uint8_t* chunk, int width) {
    const Scheme& scheme = *layout.scheme;
    const uint8_t* upper = chunk + layout.code_bytes(width);
    const uint8_t* scales = upper + layout.upper_scale_bytes();
    const uint8_t* offsets = scales + layout.scale_bytes(width);
    group_shift_ = layout.group_shift();
    const int count = (width >> group_shift_) * kPanelRows;
    switch (scheme.scale_form) {
      case ScaleForm::f16: return read_floats<hwy::float16_t>(scheme, scales, offsets, count);
      case ScaleForm::bf16: return read_floats<hwy::bfloat16_t>(scheme, scales, offsets, count);
      case ScaleForm::f32: return read_floats<float>(scheme, scales, offsets, count);
      case ScaleForm::exponent: return read_exponents(scales, count);
      case ScaleForm::two_level: return read_steps(scheme, upper, scales, offsets, count);
    }
  }

  HWY_INLINE Floats scale(int column, int half) const {
    return hn::Load(kF32, scales_ + index(column, half));
  }
  HWY_INLINE Floats offset(int column, int half) const {
    return hn::Load(kF32, offsets_ + index(column, half));
  }

 private:
  int index(int column, int half) const {
    return (column >> group_shift_) * kPanelRows + half * kLanes;
  }

  template <typename T>
  static HWY_INLINE Floats load_floats(const uint8_t* bytes, int index) {
    const auto values =
        hn::LoadU(hn::Rebind<T, decltype(kF32)>(), reinterpret_cast<const T*>(bytes) + index);
    if constexpr (sizeof(T) == sizeof(float)) {
      return values;
    } else {
      return hn::PromoteTo(kF32, values);
    }
  }

  template <typename T>
  static HWY_INLINE Ints load_bytes(const uint8_t* bytes) {
    return hn::PromoteTo(
        kI32, hn::LoadU(hn::Rebind<T, decltype(kI32)>(), reinterpret_cast<const T*>(bytes)));
  }

  static HWY_INLINE Floats centre(const Scheme& scheme) {
    return splat(static_cast<float>(1 << (scheme.bits - 1)));
  }

  template <typename T>
  void read_floats(Scheme scheme, const uint8_t* scales, const uint8_t* offsets, int count) {
    const Floats zero = centre(scheme);
    HWY_UNROLL(4)
    for (int i = 0; i < count; i += kLanes) {
      const Floats scale = load_floats<T>(scales, i);
      hn::Store(scale, kF32, scales_ + i);
      if constexpr (!kHasOffset) continue;
      hn::Store(hn::MulAdd(scale, zero, load_floats<T>(offsets, i)), kF32, offsets_ + i);
    }
  }

  void read_exponents(const uint8_t* exponents, int count) {
    HWY_UNROLL(4)
    for (int i = 0; i < count; i += kLanes) {
      hn::Store(hn::BitCast(kF32, hn::ShiftLeft<23>(load_bytes<uint8_t>(exponents + i))), kF32,
                scales_ + i);
    }
  }

  void read_steps(Scheme scheme, const uint8_t* upper, const uint8_t* scale_steps,
                  const uint8_t* offset_steps, int count) {
    const bool shared = steps_share_a_byte(scheme);
    const Floats zero = centre(scheme);
    const Ints nibble = hn::Set(kI32, 15);
    for (int row = 0; row < kPanelRows; row += kLanes) {
      const Floats scale_unit = load_floats<hwy::float16_t>(upper, row);
      const Floats offset_unit =
          kHasOffset ? load_floats<hwy::float16_t>(upper, kPanelRows + row) : hn::Zero(kF32);
      for (int i = row; i < count; i += kPanelRows) {
        const Ints steps = load_bytes<int8_t>(scale_steps + i);
        const Floats scale = scale_unit * hn::ConvertTo(kF32, shared ? steps & nibble : steps);
        hn::Store(scale, kF32, scales_ + i);
        if constexpr (!kHasOffset) continue;
        const Ints others =
            shared ? hn::ShiftRight<4>(steps) & nibble : load_bytes<int8_t>(offset_steps + i);
        hn::Store(hn::MulAdd(scale, zero, offset_unit * hn::ConvertTo(kF32, others)), kF32,
                  offsets_ + i);
      }
    }
  }

  HWY_ALIGN float scales_[kChunk / kSmallestGroup * kPanelRows];
  HWY_ALIGN float offsets_[kChunk / kSmallestGroup * kPanelRows];
  int group_shift_;
};

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
