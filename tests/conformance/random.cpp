#include "conformance/random.h"

#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "graph/sampling.h"

namespace quern::conformance {
namespace {

using Bytes = std::vector<uint8_t>;

void write_float(Type type, float value, uint8_t* at) {
  const uint16_t half = type == Type::f16 ? to_f16(value) : to_bf16(value);
  std::memcpy(at, type == Type::f32 ? static_cast<const void*>(&value) : &half, block_bytes(type));
}

// Where a GGUF block keeps its scale; an offset follows at once.
int scale_position(Type type) {
  switch (type) {
    case Type::q2_k: return 80;
    case Type::q3_k: return 108;
    case Type::q6_k: return 208;
    default: return 0;
  }
}

}  // namespace

uint64_t Random::bits() {
  return mix_bits(state_ += 0x9e3779b97f4a7c15ULL);
}

float Random::between(float low, float high) {
  return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
}

std::vector<int32_t> Random::permutation(int count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

Weight Random::uniform(int rows, int columns, float low, float high) {
  std::vector<float> values(rows * columns);
  for (float& value : values) value = between(low, high);
  return float_weight("uniform", rows, std::move(values));
}

Weight Random::matrix(const Encoding& encoding, int rows, int columns, int matrices) {
  const std::vector<float> sample = unpack(scaled_matrix(encoding, 16, kSuperblock, 1, 1));
  const double energy = std::inner_product(sample.begin(), sample.end(), sample.begin(), 0.0);
  const double gain = std::sqrt(energy / static_cast<double>(sample.size()) * columns);
  return scaled_matrix(encoding, rows, columns, matrices, static_cast<float>(1 / gain));
}

Weight Random::taps(int terms, int outputs) {
  const float limit = std::sqrt(3 / static_cast<float>(terms));
  return scaled_matrix({Type::bf16}, 1, terms * outputs, 1, limit);
}

Weight Random::scaled_matrix(const Encoding& encoding, int rows, int columns, int matrices,
                             float scale) {
  const RowSize size = row_size(encoding, columns);
  const int64_t all_rows = int64_t{matrices} * rows;
  const auto bytes = std::make_shared<Bytes>(all_rows * size.total());
  for (uint8_t& byte : *bytes) byte = static_cast<uint8_t>(bits());
  uint8_t* codes = bytes->data();
  uint8_t* scales = size.scales == 0 ? nullptr : codes + all_rows * size.codes;
  uint8_t* offsets = size.offsets == 0 ? nullptr : scales + all_rows * size.scales;

  const int64_t blocks = all_rows * columns / block_size(encoding);
  for (int64_t block = 0; block < blocks; ++block) {
    uint8_t* at = codes + block * block_bytes(encoding.type) + scale_position(encoding.type);
    if (is_float(encoding.type)) {
      write_float(encoding.type, between(-scale, scale), at);
    } else if (scales == nullptr) {
      write_scales(encoding, scale, at, at + 2);
    } else {
      const int64_t position = block * (all_rows * size.scales / blocks);
      write_scales(encoding, scale, scales + position, offsets ? offsets + position : nullptr);
    }
  }
  return dense_weight("matrix", encoding, matrices, rows, columns, {codes, scales, offsets}, bytes);
}

void Random::write_scales(const Encoding& encoding, float scale, uint8_t* scale_at,
                          uint8_t* offset_at) {
  const Scheme scheme = scheme_of(encoding);
  if (scheme.scale_form == ScaleForm::exponent) {
    const float exponent = std::floor(std::log2(scale) + between(0, 1));
    *scale_at = static_cast<uint8_t>(127 + encoding.exponent_excess + static_cast<int>(exponent));
    return;
  }
  const Type type = encoding.type == Type::affine ? encoding.scale_type : Type::f16;
  scale *= between(0.6F, 1) * (below(2) == 0 ? 1.0F : -1.0F);
  write_float(type, scale, scale_at);
  if (!scheme.has_offset) return;
  // Offsets roughly centre the codes, as a quantizer's do. K-quants store theirs negated.
  const float centre = scale * between(0.4F, 0.6F) * static_cast<float>((1 << scheme.bits) - 1);
  write_float(type, scheme.scale_form == ScaleForm::two_level ? centre : -centre, offset_at);
}

std::vector<float> Random::exact_values(int rows, int columns) {
  std::vector<float> values(int64_t{rows} * columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int first = 0; first < columns; first += kRun) {
      // Whole steps of a power of two, of which one reaches the end of the int8 range.
      const float step = below(2) == 0 ? 0x1p-6F : 0x1p-7F;
      const int count = std::min(kRun, columns - first);
      float* run = &values[row * columns + first];
      for (int k = 0; k < count; ++k) run[k] = step * static_cast<float>(below(255) - 127);
      run[below(count)] = step * (below(2) == 0 ? 127.0F : -127.0F);
    }
  }
  return values;
}

Weight bf16_weight(int rows, const std::vector<float>& values) {
  const auto bytes = std::make_shared<Bytes>(2 * values.size());
  for (size_t i = 0; i < values.size(); ++i) write_float(Type::bf16, values[i], &(*bytes)[2 * i]);
  return dense_weight("table", {Type::bf16}, 1, rows, std::ssize(values) / rows, {bytes->data()},
                      bytes);
}

std::vector<Encoding> every_encoding() {
  std::vector<Encoding> encodings(static_cast<size_t>(Type::affine));
  for (size_t type = 0; type < encodings.size(); ++type)
    encodings[type].type = static_cast<Type>(type);
  encodings.push_back({.type = Type::mxfp4, .exponent_excess = 14});
  encodings.push_back({.type = Type::bf16, .multiplier = 4});
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) {
      for (const Type scale_type : {Type::bf16, Type::f16, Type::f32}) {
        encodings.push_back({Type::affine, bits, group, scale_type});
      }
    }
  }
  return encodings;
}

}  // namespace quern::conformance
