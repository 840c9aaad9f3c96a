// Functions that GLSL lacks, or defines too loosely.
#ifndef QUERN_SHADERS_NUMBERS_GLSL
#define QUERN_SHADERS_NUMBERS_GLSL

// Integers in the order of the floats, so that integer atomics can find a maximum.
uint sortable(float value) {
  const uint bits = floatBitsToUint(value);
  return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}
float from_sortable(uint key) {
  return uintBitsToFloat(key < 0x80000000u ? ~key : key & 0x7fffffffu);
}

// Some drivers' tanh is NaN once the exponential overflows.
float safe_tanh(float x) { return 2 * sigmoid(2 * x) - 1; }
vec4 safe_tanh(vec4 x) { return 2 / (1 + exp(-2 * x)) - 1; }

vec4 bounded(vec4 values, Bounds bounds) {
  [[unroll]] for (int i = 0; i < 4; ++i) values[i] = bounded(values[i], bounds);
  return values;
}

// The same angle between -pi and pi, outside which sin and cos promise nothing. Whole turns drop
// out of an integer product, since a driver need not fuse a multiplication and an addition.
float reduced_angle(float angle) {
  const uint64_t kTurnsInARadian = 0x28be60db9391054aul;  // in units of 2^-64
  const float kRadiansInAUnit = 6.283185307179586 / 4294967296.0;
  const uint bits = floatBitsToUint(angle);
  const uint64_t mantissa = bits & 0x7fffff | 0x800000;
  const int exponent = int(bits >> 23 & 0xff) - 150;
  const uint64_t turns =
      mantissa * (kTurnsInARadian >> 32) + (mantissa * uint(kTurnsInARadian) >> 32);
  const int units = int(exponent < 0 ? turns >> min(-exponent, 63) : turns << min(exponent, 63));
  return float(angle < 0 ? -units : units) * kRadiansInAUnit;
}

#endif
