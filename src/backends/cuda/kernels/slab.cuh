// The bits inside a slab, and their unpacking into bf16 tensor-core fragments.
//
// A lane holds 16 pairs of adjacent weights. Pair 4s + r is register r of fragment s: its row is
// r % 2 of the lane's two, and its first column 16s + 8(r / 2) + 2 fragment_pair(). The two weights
// of a pair sit 16 bits apart, so that one mask extracts both.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

#include "backends/cuda/kernels/matrix.h"
#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {

constexpr int kSlabSteps = kSlabColumns / 16;

/// Odd widths are stored as two planes, of the low and the high bits, each a power of two wide.
QUERN_SHARED constexpr int low_plane_bits(Codes codes) {
  const int bits = code_bits(codes);
  return bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits;
}

/// The byte offset of a lane's word in a plane of `bits` words a lane.
QUERN_SHARED constexpr int word_offset(int bits, int lane, int word) {
  return bits <= 4 ? (lane * bits + word) * 4 : (word / 4 * kWarp + lane) * 16 + word % 4 * 4;
}

/// FP4 bits placed in a bf16 read 2^126 times too small, more than a scale can make up. The scale
/// makes up 2^63 and the sums the rest, which is exact for scales from 2^-62 to 2^64.
constexpr int kFp4ScaleShift = 63;
template <Codes C>
constexpr float kSumScale = C == Codes::fp4 ? 0x1p63F : 1.0F;

/// The scales of a lane's two rows, as [scale or offset][row][group].
template <typename T, int Groups, bool Offset>
struct alignas(sizeof(T) * Groups * (Offset ? 4 : 2)) PlainScales {
  static constexpr int kGroups = Groups;
  static constexpr int kKinds = Offset ? 2 : 1;
  T values[kKinds][2][Groups];

  QUERN_DEVICE float get(int kind, int row, int group) const {
    return static_cast<float>(values[kind][row][group]);
  }
  QUERN_DEVICE void set(int kind, int row, int group, float value, int) {
    values[kind][row][group] = static_cast<T>(value);
  }
};

template <int Groups, bool Offset>
struct alignas(Groups == 2 ? 8 : 4) SteppedScales {
  static constexpr int kGroups = Groups;
  static constexpr int kKinds = Offset ? 2 : 1;
  __half units[kKinds][2];
  int8_t steps[kKinds][2][Groups];

  QUERN_DEVICE float get(int kind, int row, int group) const {
    return __half2float(units[kind][row]) * steps[kind][row][group];
  }
  QUERN_DEVICE void set(int kind, int row, int group, float unit, int step) {
    units[kind][row] = unit;
    steps[kind][row][group] = static_cast<int8_t>(step);
  }
};

struct alignas(4) ExponentScales {
  static constexpr int kGroups = 2;
  static constexpr int kKinds = 1;
  uint8_t exponents[2][2];

  QUERN_DEVICE void set(int, int row, int group, float value, int) {
    exponents[row][group] = min((__float_as_uint(value) >> 23) + kFp4ScaleShift, 254U);
  }
};

/// Calls `use` with a null pointer to the type that `scales` names. It is not for exponent_2.
#pragma nv_exec_check_disable
template <typename Use>
QUERN_SHARED __attribute__((always_inline)) void with_scales(Scales scales, Use use) {
  if (scales == Scales::f16_2) return use(static_cast<PlainScales<__half, 2, false>*>(nullptr));
  switch (scales) {
    case Scales::f16_2_offset: return use(static_cast<PlainScales<__half, 2, true>*>(nullptr));
    case Scales::f16_1_offset: return use(static_cast<PlainScales<__half, 1, true>*>(nullptr));
    case Scales::bf16_2_offset: return use(static_cast<PlainScales<Bf16, 2, true>*>(nullptr));
    case Scales::bf16_1_offset: return use(static_cast<PlainScales<Bf16, 1, true>*>(nullptr));
    case Scales::f32_2_offset: return use(static_cast<PlainScales<float, 2, true>*>(nullptr));
    case Scales::steps_2: return use(static_cast<SteppedScales<2, false>*>(nullptr));
    case Scales::steps_2_offset: return use(static_cast<SteppedScales<2, true>*>(nullptr));
    case Scales::steps_4: return use(static_cast<SteppedScales<4, false>*>(nullptr));
    default: return use(static_cast<SteppedScales<4, true>*>(nullptr));
  }
}

/// Calls `use` with `codes` as a compile-time constant.
template <int Index = 0, typename Use>
void with_codes(Codes codes, Use use) {
  constexpr auto kCodes = static_cast<Codes>(Index);
  if (codes == kCodes) return use(std::integral_constant<Codes, kCodes>());
  if constexpr (kCodes != Codes::nonlinear) with_codes<Index + 1>(codes, use);
}

QUERN_SHARED int slab_bytes_of(Codes codes, Scales scales) {
  int record_bytes = 0;
  if (scales == Scales::exponent_2) {
    record_bytes = sizeof(ExponentScales);
  } else if (scales != Scales::none) {
    with_scales(scales, [&]<typename Record>(Record*) { record_bytes = sizeof(Record); });
  }
  return slab_code_bytes(codes) + kTileRows / 2 * record_bytes;
}

/// A slab's size, as a constant where the codes decide it.
template <Codes C>
QUERN_DEVICE int slab_bytes_of(const Format& format) {
  if (code_bits(C) >= 16) return slab_bytes_of(C, Scales::none);
  return C == Codes::fp4 ? slab_bytes_of(C, Scales::exponent_2) : format.slab_bytes;
}

template <Codes C>
using Fragment = uint32_t[term_count(C)][4];

/// A lane's share of one slab, in registers.
template <Codes C>
class SlabReader {
 public:
  QUERN_DEVICE SlabReader(const uint8_t* slab, Scales scales, unsigned lane = lane_index())
      : SlabReader(slab, lane) {
    const uint8_t* records = slab + slab_code_bytes(C);
    if constexpr (C == Codes::fp4) {
      load_exponents(reinterpret_cast<const uint32_t*>(records)[lane / 4]);
    } else if constexpr (kBits < 16) {
      with_scales(scales, [&]<typename Record>(Record*) {
        load_scales(reinterpret_cast<const Record*>(records)[lane / 4]);
      });
    }
  }

  /// The weights of columns [16 step, 16 step + 16), divided by kSumScale.
  QUERN_DEVICE void unpack(int step, Fragment<C>& fragment) const {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int pair = 4 * step + r;
      if constexpr (C == Codes::bf16) {
        fragment[0][r] = low_[pair];
      } else if constexpr (kBits >= 16) {
        float2 rest = unscaled_pair(pair);
#pragma unroll
        for (int term = 0; term < term_count(C); ++term) {
          fragment[term][r] = pack(rest.x, rest.y);
          rest = {rest.x - widen(fragment[term][r]).x, rest.y - widen(fragment[term][r]).y};
        }
      } else {
        fragment[0][r] = scaled_pair(pair);
      }
    }
  }

  /// Adds the slab's product with `x` to `sums`, scaling each group's sum rather than its weights.
  /// Codes enter as 128 + code, and a product with a constant takes the excess away again: the
  /// tensor cores have time to spare when there are few rows, and the other units have none.
  template <typename Record>
  QUERN_DEVICE static void multiply_unscaled(const uint8_t* slab, const uint32_t (&x)[2][4],
                                             const uint32_t (&constant)[4], float (&sums)[4]) {
    constexpr int kSteps = kSlabSteps / Record::kGroups;
    constexpr bool kOffsets = Record::kKinds == 2;
    const SlabReader reader(slab);
    const Record record =
        reinterpret_cast<const Record*>(slab + slab_code_bytes(C))[fragment_row()];
#pragma unroll
    for (int first = 0; first < kSlabSteps; first += kSteps) {
      float products[4] = {};
      float inputs[4] = {};
#pragma unroll
      for (int step = first; step < first + kSteps; ++step) {
        const uint32_t* b = x[step / 2] + step % 2 * 2;
        mma(kOffsets ? inputs : products, constant, b[0], b[1]);
        mma(products,
            {reader.biased_pair(4 * step), reader.biased_pair(4 * step + 1),
             reader.biased_pair(4 * step + 2), reader.biased_pair(4 * step + 3)},
            b[0], b[1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float scale = record.get(0, i / 2, first / kSteps);
        sums[i] += scale * products[i];
        if constexpr (kOffsets)
          sums[i] += (record.get(1, i / 2, first / kSteps) - 128 * scale) * inputs[i];
      }
    }
  }

  /// Each register of `multiply_unscaled`'s constant.
  QUERN_DEVICE static uint32_t constant_for(Scales scales) {
    bool offsets = false;
    with_scales(scales, [&]<typename Record>(Record*) { offsets = Record::kKinds == 2; });
    return offsets ? kPairOfOnes : kPairOf128 | kSigns | kCentre * kBothHalves;
  }

  /// One of the tile's rows, with no rounding, spread over each four lanes as in a fragment.
  QUERN_DEVICE static void read_row(const uint8_t* slab, Scales scales, int tile_row,
                                    float2 (&pairs)[kSlabColumns / 8]) {
    if constexpr (C == Codes::bf16) {
#pragma unroll
      for (int i = 0; i < kSlabColumns / 8; ++i) {
        pairs[i] = widen(*reinterpret_cast<const uint32_t*>(
            slab + slab_offset(tile_row, 16 * i + 4 * fragment_pair())));
      }
      return;
    }
    const SlabReader reader(slab, scales, tile_row / 2 * 4 + fragment_pair());
    const int row = tile_row % 2;
#pragma unroll
    for (int i = 0; i < kSlabColumns / 8; ++i)
      pairs[i] = row == 0 ? reader.unscaled_pair(2 * i) : reader.unscaled_pair(2 * i + 1);
    if constexpr (kBits < 16 && C != Codes::fp4) {
      with_scales(scales, [&]<typename Record>(Record*) {
        const Record& record =
            reinterpret_cast<const Record*>(slab + slab_code_bytes(C))[tile_row / 2];
#pragma unroll
        for (int i = 0; i < kSlabColumns / 8; ++i) {
          const float2 affine = scale_and_offset(record, row, i / 2);
          pairs[i] = {pairs[i].x * affine.x + affine.y, pairs[i].y * affine.x + affine.y};
        }
      });
    }
  }

 private:
  static constexpr int kBits = code_bits(C);
  static constexpr int kLowBits = low_plane_bits(C);
  static constexpr int kHighBits = kBits - kLowBits;
  static constexpr uint32_t kBothHalves = 0x00010001;
  static constexpr uint32_t kPairOf128 = 0x43004300;  // whose lowest mantissa bit is worth 1
  static constexpr uint32_t kPairOfOnes = 0x3f803f80;
  static constexpr uint32_t kSigns = 0x80008000;
  // Integer codes are centred on zero, which keeps the rounding of scales and offsets small.
  static constexpr int kCentre = (1 << kBits % 16) / 2;

  // The codes alone.
  QUERN_DEVICE explicit SlabReader(const uint8_t* slab, unsigned lane = lane_index()) {
    if constexpr (C == Codes::bf16) {  // always in shared memory
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        load_matrices(
            reinterpret_cast<uint32_t (&)[4]>(low_[4 * step]),
            shared_address(slab) + swizzled(lane % 16, 2 * step + lane / 16, kSlabRowBytes));
      }
    } else {
      load_plane(low_, slab, lane);
    }
    if constexpr (kHighBits > 0) load_plane(high_, slab + kLowBits * kWarp * 4, lane);
  }

  template <int Words>
  QUERN_DEVICE static void load_plane(uint32_t (&words)[Words], const uint8_t* plane, int lane) {
    constexpr int kAtOnce = Words < 4 ? Words : 4;
    struct alignas(4 * kAtOnce) Chunk {
      uint32_t words[kAtOnce];
    };
#pragma unroll
    for (int first = 0; first < Words; first += kAtOnce) {
      const Chunk chunk = *reinterpret_cast<const Chunk*>(plane + word_offset(Words, lane, first));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) words[first + i] = chunk.words[i];
    }
  }

  QUERN_DEVICE void load_exponents(uint32_t bytes) {
#pragma unroll
    for (int step = 0; step < kSlabSteps; ++step) {
      scales_[step] = (step < 2 ? bytes << 7 : bytes >> 1) & 0x7f80 * kBothHalves;
    }
  }

  template <typename Record>
  QUERN_DEVICE static float2 scale_and_offset(const Record& record, int row, int step) {
    const int group = step * Record::kGroups / kSlabSteps;
    const float scale = record.get(0, row, group);
    return {scale,
            Record::kKinds == 2 ? record.get(Record::kKinds - 1, row, group) + kCentre * scale : 0};
  }

  template <typename Record>
  QUERN_DEVICE void load_scales(Record record) {
#pragma unroll
    for (int step = 0; step < kSlabSteps; ++step) {
      const float2 first = scale_and_offset(record, 0, step);
      const float2 second = scale_and_offset(record, 1, step);
      scales_[step] = pack(first.x, second.x);
      offsets_[step] = Record::kKinds == 2 ? pack(first.y, second.y) : 0;
    }
  }

  // One half of a word in both; the multiplier selects it at no cost.
  QUERN_DEVICE static uint32_t of_row(uint32_t both, int row) {
    const auto& pair = reinterpret_cast<const __nv_bfloat162&>(both);
    const __nv_bfloat162 twice = row == 0 ? __low2bfloat162(pair) : __high2bfloat162(pair);
    return reinterpret_cast<const uint32_t&>(twice);
  }

  QUERN_DEVICE uint32_t scaled_pair(int pair) const {
    // Adding -0 changes nothing.
    const uint32_t offset = C == Codes::fp4 ? kSigns : of_row(offsets_[pair / 4], pair % 2);
    return pair_fma(code_pair(pair), of_row(scales_[pair / 4], pair % 2), offset);
  }

  // Floats and FP4 weights as they are; the other codes before their scale.
  QUERN_DEVICE float2 unscaled_pair(int pair) const {
    if constexpr (C == Codes::f32) {
      return {__uint_as_float(low_[2 * pair]), __uint_as_float(low_[2 * pair + 1])};
    } else if constexpr (C == Codes::f16) {
      return __half22float2(reinterpret_cast<const __half2&>(low_[pair]));

    } else if constexpr (C == Codes::fp4) {
      return {widen(scaled_pair(pair)).x * kSumScale<C>, widen(scaled_pair(pair)).y * kSumScale<C>};
    } else {
      return widen(code_pair(pair));
    }
  }

  // (bits & mask) | rest in one instruction, which the compiler misses when two are constants.
  QUERN_DEVICE static uint32_t merge(uint32_t bits, uint32_t mask, uint32_t rest) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
    return result;
  }

  template <int Bits>
  QUERN_DEVICE static uint32_t field(const uint32_t (&plane)[Bits], int pair, int position) {
    const uint32_t word = plane[pair / (16 / Bits)];
    const int shift = pair % (16 / Bits) * Bits - position;
    return shift >= 0 ? word >> shift : word << -shift;
  }

  // Signed bytes: 128 plus the low seven bits, minus 128 or, for a negative number, 256.
  QUERN_DEVICE static uint32_t signed_byte_pair(uint32_t bytes) {
    return pair_fma(merge(bytes, 0x7f * kBothHalves, kPairOf128), kPairOfOnes,
                    merge(bytes, 0x80 * kBothHalves, kPairOf128 | kSigns));
  }

  // The IQ4 values of the four low nibbles, as signed bytes.
  QUERN_DEVICE static uint32_t nonlinear_bytes(uint32_t nibbles) {
    const uint32_t lower = __byte_perm(0xbfad9881, 0xf6eaddcf, nibbles & 0x7777);
    const uint32_t upper = __byte_perm(0x26190d01, 0x71594535, nibbles & 0x7777);
    return __byte_perm(lower, upper, merge(nibbles >> 1, 0x4444, 0x3210));
  }

  QUERN_DEVICE uint32_t code_pair(int pair) const {
    if constexpr (C == Codes::fp4) {
      // See fp4_bits in repack.cu.
      const uint32_t word = low_[pair / 4];
      if (pair % 4 < 3) return word << pair % 4 * 3 & 0x81c0 * kBothHalves;
      return merge(word << 1, kSigns,
                   merge(word >> 3, 0x180 * kBothHalves, word >> 7 & 0x40 * kBothHalves));
    } else if constexpr (C == Codes::nonlinear) {
      const uint32_t word = low_[pair / 4];
      return signed_byte_pair(__byte_perm(nonlinear_bytes(word), nonlinear_bytes(word >> 16),
                                          0x0400 + pair % 4 * 0x0101));
    } else if constexpr (C == Codes::int8) {
      return signed_byte_pair(field(low_, pair, 0));
    } else {
      return pair_fma(biased_pair(pair), kPairOfOnes, kPairOf128 | kSigns | kCentre * kBothHalves);
    }
  }

  // 128 + code, for codes of up to six bits.
  QUERN_DEVICE uint32_t biased_pair(int pair) const {
    const uint32_t low =
        merge(field(low_, pair, 0), ((1 << kLowBits) - 1) * kBothHalves, kPairOf128);
    if constexpr (kHighBits > 0)
      return merge(field(high_, pair, kLowBits), ((1 << kBits) - (1 << kLowBits)) * kBothHalves,
                   low);
    return low;
  }

  uint32_t low_[kLowBits];
  uint32_t high_[kHighBits > 0 ? kHighBits : 1];
  uint32_t scales_[kSlabSteps];  // of both rows
  uint32_t offsets_[kSlabSteps];
};

template <int Terms>
QUERN_DEVICE void mma(float (&sum)[4], const uint32_t (&fragment)[Terms][4], uint32_t b0,
                      uint32_t b1) {
#pragma unroll
  for (int term = Terms - 1; term >= 0; --term) mma(sum, fragment[term], b0, b1);
}

}  // namespace quern::cuda
