// What all kernels share: vector types, and functions of one vector.
#if defined(QUERN_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_VECTOR_INL_H
#undef QUERN_CPU_VECTOR_INL_H
#else
#define QUERN_CPU_VECTOR_INL_H
#endif

#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/target-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<float> kF32;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<uint32_t> kU32;
using Floats = hn::Vec<decltype(kF32)>;
using Ints = hn::Vec<decltype(kI32)>;

constexpr int kLanes = hn::MaxLanes(kF32);
constexpr int kVectorBytes = 4 * kLanes;
constexpr int kPanelRows = 2 * kLanes;
constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || kLanes == 16;
constexpr int kCacheLine = 64;
static_assert(kLanes >= 4 && kLanes <= 16, "the kernels need vectors of 128 to 512 bits");

/// Spreads requests for what comes next evenly over the work at hand. In a burst they would only
/// wait for each other.
class Prefetcher {
 public:
  Prefetcher(const void* first, int bytes, int steps)
      : next_(static_cast<const uint8_t*>(first)), lines_(ceil_div(bytes, steps * kCacheLine)) {}

  HWY_INLINE void step() {
    const uint8_t* end = next_ + lines_ * kCacheLine;
    do {
      __builtin_prefetch(next_, 0, 2);
    } while ((next_ += kCacheLine) != end);
  }

 private:
  const uint8_t* next_;
  int lines_;
};

/// Reads a vector, or as much of it as `remaining` allows and then zeros.
HWY_INLINE Floats load(const float* from, int remaining) {
  return remaining >= kLanes ? hn::LoadU(kF32, from)
                             : hn::LoadN(kF32, from, std::max(remaining, 0));
}

HWY_INLINE void store(Floats values, float* to, int remaining) {
  if (remaining >= kLanes) return hn::StoreU(values, kF32, to);
  hn::StoreN(values, kF32, to, remaining);
}

HWY_INLINE Floats splat(float value) {
  return hn::Set(kF32, value);
}

/// For x up to 127. Exactly 0 from -127 down.
HWY_INLINE Floats small_power_of_two(Floats x) {
  // Floats near this one are whole numbers, and its low bits are the bias of an exponent.
  const Floats rounder = splat(0x1.8p23F + 127);
  x = hn::Max(splat(-127), x);
  const Floats whole = x + rounder;
  const Floats fraction = x - (whole - rounder);
  // The polynomial of this degree that starts with 1 and has the least relative error, 1e-7.
  Floats series = hn::MulAdd(splat(0.0013264735F), fraction, splat(0.0096715176F));
  series = hn::MulAdd(series, fraction, splat(0.05550734F));
  series = hn::MulAdd(series, fraction, splat(0.24022242F));
  series = hn::MulAdd(series, fraction, splat(0.693147F));
  series = hn::MulAdd(series, fraction, splat(1));
  return series * hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kU32, whole)));
}

/// Never infinite.
HWY_INLINE Floats power_of_two(Floats x) {
  return small_power_of_two(hn::Min(splat(127), x));
}

/// Min and Max would drop a NaN on some instruction sets.
HWY_INLINE Floats clamped(Floats x, const Bounds& bounds) {
  x = hn::IfThenElse(x < splat(bounds.low), splat(bounds.low), x);
  return hn::IfThenElse(x > splat(bounds.high), splat(bounds.high), x);
}

HWY_INLINE Floats glu(const Glu& activation, Floats gate, Floats up) {
  gate = hn::Min(splat(activation.limit), gate);
  up = hn::Min(splat(activation.limit), hn::Max(splat(-activation.limit), up));
  const Floats drive = hn::MulAdd(gate * splat(activation.cubic) * gate, gate, gate);
  const Floats decay = power_of_two(drive * splat(-activation.sharpness * kLog2E));
  return gate / (splat(1) + decay) * (up + splat(activation.up_offset));
}

HWY_INLINE float dot(const float* left, const float* right, int size) {
  Floats sum = hn::Zero(kF32);
  for (int i = 0; i < size; i += kLanes) {
    sum = hn::MulAdd(load(left + i, size - i), load(right + i, size - i), sum);
  }
  return hn::ReduceSum(kF32, sum);
}

HWY_INLINE float inverse_rms(const float* values, int size, float epsilon) {
  return 1 / std::sqrt(dot(values, values, size) / static_cast<float>(size) + epsilon);
}

/// A row that is scaled, and perhaps normalized, as it is read.
class ScaledRow {
 public:
  ScaledRow(const float* values, int size, float scale)
      : values_(values), size_(size), scale_(scale) {}

  ScaledRow(const float* values, int size, Normalization norm)
      : values_(values), gain_(norm.gain), size_(size) {
    if (gain_ != nullptr) scale_ = inverse_rms(values, size, norm.epsilon);
  }

  int size() const { return size_; }
  /// Zeros past the end.
  HWY_INLINE Floats at(int column) const {
    const Floats x = load(values_ + column, size_ - column) * splat(scale_);
    return gain_ == nullptr ? x : x * load(gain_ + column, size_ - column);
  }

 private:
  const float* values_;
  const float* gain_ = nullptr;
  int size_;
  float scale_ = 1;
};

/// A tile's sums while they are in registers. In memory they are [token][row], `stride` apart.
template <int kTokens>
struct TileSums {
  HWY_INLINE TileSums(const float* memory, int stride) {
    HWY_UNROLL(12)
    for (int token = 0; token < kTokens; ++token, memory += stride) {
      vectors[token][0] = hn::LoadU(kF32, memory);
      vectors[token][1] = hn::LoadU(kF32, memory + kLanes);
    }
  }

  HWY_INLINE void store(float* memory, int stride) const {
    HWY_UNROLL(12)
    for (int token = 0; token < kTokens; ++token, memory += stride) {
      hn::StoreU(vectors[token][0], kF32, memory);
      hn::StoreU(vectors[token][1], kF32, memory + kLanes);
    }
  }

  Floats vectors[kTokens][2];
};

/// Calls `Kernel::run<count>(arguments...)`, for a count from 1 to `kMost`.
template <class Kernel, int kMost, typename... Arguments>
HWY_INLINE void run_tile(int count, Arguments&&... arguments) {
  if constexpr (kMost > 1) {
    if (count < kMost) return run_tile<Kernel, kMost - 1>(count, arguments...);
  }
  Kernel::template run<kMost>(arguments...);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
