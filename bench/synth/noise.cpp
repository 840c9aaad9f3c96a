#include "synth/noise.h"

#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "base/weight.h"

namespace quern::synth {
namespace {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = next(); }

  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15ULL;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    return z ^ z >> 31;
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  double uniform() { return static_cast<double>((next() >> 11) + 1) * 0x1p-53; }

  uint64_t state_;
};

void fill_bits(std::span<uint8_t> bytes, Random random) {
  size_t at = 0;
  for (; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t bits = random.next();
    std::memcpy(&bytes[at], &bits, sizeof(bits));
  }
  for (; at < bytes.size(); ++at) bytes[at] = static_cast<uint8_t>(random.next());
}

// Replaces random bits with the entries that they pick from a table of normal values.
template <typename Stored, typename Encode>
void shape_floats(std::span<uint8_t> bytes, const Noise& noise, Random random, Encode encode) {
  std::array<Stored, 4096> table{};
  for (size_t i = 0; i < table.size(); i += 2) {
    const auto step = static_cast<float>(random.normal()) * noise.deviation;
    table[i] = encode(noise.mean + step);
    table[i + 1] = encode(noise.mean - step);
  }
  for (size_t at = 0; at < bytes.size(); at += sizeof(Stored)) {
    std::memcpy(&bytes[at], &table[read_as<uint16_t>(&bytes[at]) % table.size()], sizeof(Stored));
  }
}

// Two neighbouring powers of two, so that scales differ along a row.
void shape_exponents(std::span<uint8_t> bytes, size_t stride, const Noise& noise) {
  constexpr double kRmsOfCodes = 2.93;
  const auto upper =
      127 + noise.exponent_excess + std::lround(std::log2(noise.deviation / kRmsOfCodes));
  for (size_t at = 0; at < bytes.size(); at += stride) {
    bytes[at] = static_cast<uint8_t>(upper - (bytes[at] & 1));
  }
}

// Where a GGUF block keeps its f16 scale. An f16 offset, if there is one, comes next.
struct ScaleField {
  int position = 0;
  float offset_ratio = 0;  // the offset that centres the codes, in scales
};

ScaleField scale_field(Type type) {
  switch (type) {
    case Type::q4_1: return {0, -7.5F};
    case Type::q5_1: return {0, -15.5F};
    case Type::q2_k: return {80, 1.5F};
    case Type::q3_k: return {108};
    case Type::q4_k: return {0, 7.5F};
    case Type::q5_k: return {0, 15.5F};
    case Type::q6_k: return {208};
    default: return {};
  }
}

// Each block keeps a random sign, which cancels the mean of its codes.
void set_scales(std::span<uint8_t> blocks, Type type, float scale) {
  const auto [position, offset_ratio] = scale_field(type);
  const uint16_t scale_bits = to_f16(scale);
  const uint16_t offset_bits = to_f16(scale * offset_ratio);
  const size_t stride = block_bytes(type);
  for (size_t at = position; at < blocks.size(); at += stride) {
    const uint16_t sign = read_as<uint16_t>(&blocks[at]) & 0x8000;
    const std::array fields{static_cast<uint16_t>(scale_bits ^ sign),
                            static_cast<uint16_t>(offset_bits ^ sign)};
    std::memcpy(&blocks[at], &fields[0], 2);
    if (offset_ratio != 0) std::memcpy(&blocks[at + 2], &fields[1], 2);
  }
}

// Of random blocks whose scale is 1.
float measure_rms(Type type) {
  constexpr int kSample = 1 << 15;
  std::vector<uint8_t> blocks(row_size({.type = type}, kSample).codes);
  fill_bits(blocks, Random(0));
  set_scales(blocks, type, 1);
  double sum = 0;
  const Weight sample = dense_weight("", {.type = type}, 1, 1, kSample, {blocks.data()}, nullptr);
  for (const double value : unpack(sample)) sum += value * value;
  return static_cast<float>(std::sqrt(sum / kSample));
}

}  // namespace

int Noise::unit() const {
  return kind == Kind::values ? block_bytes(type) : 1;
}

void Noise::fill(std::span<uint8_t> bytes, uint64_t seed) const {
  fill_bits(bytes, Random(seed));
  if (kind == Kind::codes) return;
  const Random random(~seed);
  if (kind == Kind::exponents || type == Type::mxfp4_gguf) {
    shape_exponents(bytes, unit(), *this);
  } else if (type == Type::f32) {
    shape_floats<float>(bytes, *this, random, [](float value) { return value; });
  } else if (is_float(type)) {
    shape_floats<uint16_t>(bytes, *this, random, type == Type::f16 ? to_f16 : to_bf16);
  } else {
    set_scales(bytes, type, deviation / measure_rms(type));
  }
}

Noise noise_for(const Tensor& tensor, Type type) {
  return {.type = type, .deviation = tensor.deviation, .mean = tensor.mean};
}

}  // namespace quern::synth
