// The kernels that work a row at a time.
#if defined(QUERN_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_ROWS_INL_H
#undef QUERN_CPU_ROWS_INL_H
#else
#define QUERN_CPU_ROWS_INL_H
#endif

#include "backends/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

struct Clamped {
  Bounds bounds;
  HWY_INLINE Floats operator()(Floats x) const { return clamped(x, bounds); }
};

struct Sigmoid {
  HWY_INLINE Floats operator()(Floats x) const {
    return splat(1) / (splat(1) + power_of_two(x * splat(-kLog2E)));
  }
};

struct Silu {
  HWY_INLINE Floats operator()(Floats x) const { return x * Sigmoid()(x); }
};

/// height * tanh(slope * x), where tanh z = 1 - 2 / (1 + e^2z).
struct Tanh {
  float slope;
  float height;
  HWY_INLINE Floats operator()(Floats x) const {
    const Floats growth = power_of_two(x * splat(2 * kLog2E * slope));
    return splat(height) - splat(2 * height) / (splat(1) + growth);
  }
};

/// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which is within 1e-7.
struct Gelu {
  HWY_INLINE Floats operator()(Floats x) const {
    const Floats t = splat(1) / hn::MulAdd(splat(0.2316419F), hn::Abs(x), splat(1));
    Floats series = hn::MulAdd(splat(1.330274429F), t, splat(-1.821255978F));
    series = hn::MulAdd(series, t, splat(1.781477937F));
    series = hn::MulAdd(series, t, splat(-0.356563782F));
    series = hn::MulAdd(series, t, splat(0.319381530F));
    const Floats density = splat(0.39894228F) * power_of_two(x * x * splat(-kLog2E / 2));
    const Floats tail = density * series * t;
    return x * hn::IfThenElse(x < hn::Zero(kF32), tail, splat(1) - tail);
  }
};

template <class Map>
HWY_INLINE void map(const float* in, int size, float* out, const Map& function) {
  for (int i = 0; i < size; i += kLanes) store(function(load(in + i, size - i)), out + i, size - i);
}

inline void normalize(const float* in, int size, Normalization norm, float* out) {
  const ScaledRow row(in, size, norm);
  for (int i = 0; i < size; i += kLanes) store(row.at(i), out + i, size - i);
}

// The mean is taken off before squaring, since it may be far larger than the spread.
inline void standardize(const float* in, int size, float epsilon, float* out) {
  Floats sum = hn::Zero(kF32);
  for (int i = 0; i < size; i += kLanes) sum = sum + load(in + i, size - i);
  const Floats mean = splat(hn::ReduceSum(kF32, sum) / static_cast<float>(size));
  for (int i = 0; i < size; i += kLanes) store(load(in + i, size - i) - mean, out + i, size - i);
  const ScaledRow row(out, size, inverse_rms(out, size, epsilon));
  for (int i = 0; i < size; i += kLanes) store(row.at(i), out + i, size - i);
}

inline void rotate(const float* in, int size, const float* turn, float magnitude, float* out) {
  const int half = size / 2;
  for (int i = 0; i < half; i += kLanes) {
    const Floats cos = load(turn + i, half - i) * splat(magnitude);
    const Floats sin = load(turn + half + i, half - i) * splat(magnitude);
    const Floats x = load(in + i, half - i);
    const Floats y = load(in + half + i, half - i);
    store(hn::NegMulAdd(y, sin, x * cos), out + i, half - i);
    store(hn::MulAdd(x, sin, y * cos), out + half + i, half - i);
  }
}

inline void activate(const float* gate, const float* up, int size, const Glu& activation,
                     float* out) {
  for (int i = 0; i < size; i += kLanes) {
    store(glu(activation, load(gate + i, size - i), load(up + i, size - i)), out + i, size - i);
  }
}

inline void apply(const float* in, int size, Function function, float* out) {
  switch (function) {
    case Function::relu: return map(in, size, out, Clamped{{.low = 0}});
    case Function::silu: return map(in, size, out, Silu());
    case Function::sigmoid: return map(in, size, out, Sigmoid());
    case Function::tanh: return map(in, size, out, Tanh{1, 1});
    case Function::gelu: return map(in, size, out, Gelu());
  }
}

inline void clamp(const float* in, int size, const Bounds& bounds, float* out) {
  map(in, size, out, Clamped{bounds});
}

inline void soft_cap(const float* in, float factor, float cap, int size, float* out) {
  map(in, size, out, Tanh{factor / cap, cap});
}

inline void add_scaled(const float* base, float scale, const float* term, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats start = base == nullptr ? hn::Zero(kF32) : load(base + i, size - i);
    store(hn::MulAdd(splat(scale), load(term + i, size - i), start), out + i, size - i);
  }
}

inline void add_product(const float* base, const float* left, const float* right, int size,
                        float* out) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats start = base == nullptr ? hn::Zero(kF32) : load(base + i, size - i);
    store(hn::MulAdd(load(left + i, size - i), load(right + i, size - i), start), out + i,
          size - i);
  }
}

inline void keep_larger(const float* in, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats x = load(in + i, size - i);
    const Floats kept = load(out + i, size - i);
    store(hn::IfThenElse(hn::Or(x > kept, hn::IsNaN(x)), x, kept), out + i, size - i);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
