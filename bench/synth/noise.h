// Random bytes that are valid weights.
#pragma once

#include <cstdint>
#include <span>

#include "base/encoding.h"
#include "synth/presets.h"

namespace quern::synth {

struct Noise {
  enum class Kind : uint8_t {
    values,     // floats, or GGUF blocks, of `type`
    codes,      // uniform bits
    exponents,  // the scale plane of MXFP4
  };

  Kind kind = Kind::values;
  Type type = Type::bf16;
  float deviation = 0;
  float mean = 0;           // floats only
  int exponent_excess = 0;  // exponents only

  /// A fill must be a multiple of this many bytes.
  int unit() const;
  void fill(std::span<uint8_t> bytes, uint64_t seed) const;
};

/// A tensor's values, in floats or GGUF blocks.
Noise noise_for(const Tensor& tensor, Type type);

}  // namespace quern::synth
