#include "base/row_writer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/row_reader.h"

namespace quern {
namespace {

// Sums and extremes are kept in this many independent lanes, so that the loops vectorize.
constexpr int kLanes = 8;
using Lanes = std::array<float, kLanes>;
using Codes = std::array<int32_t, kRun>;

void put_half(uint8_t* out, uint16_t bits) {
  std::memcpy(out, &bits, sizeof(bits));
}

// The value that lies farthest from zero.
float extreme_of(const float* block) {
  Lanes low{};
  Lanes high{};
  for (int first = 0; first < kRun; first += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      low[lane] = std::min(low[lane], block[first + lane]);
      high[lane] = std::max(high[lane], block[first + lane]);
    }
  }
  const float lowest = std::ranges::min(low);
  const float highest = std::ranges::max(high);
  return highest > -lowest ? highest : lowest;
}

// The nearest of the integers from -kZero to kZero - 1, each plus kZero.
template <int kZero>
Codes round_block(const float* block, float scale) {
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  Codes codes;
  for (int k = 0; k < kRun; ++k) {
    const float shifted = block[k] * inverse + (kZero + 0.5F);
    codes[k] = static_cast<int32_t>(std::min(2 * kZero - 1.0F, std::max(0.0F, shifted)));
  }
  return codes;
}

void write_q8_0(const float* block, uint8_t* out) {
  const uint16_t scale = to_f16(std::abs(extreme_of(block)) / 127);
  const Codes codes = round_block<128>(block, from_f16(scale));
  put_half(out, scale);
  for (int k = 0; k < kRun; ++k) out[2 + k] = static_cast<uint8_t>(codes[k] ^ 0x80);
}

// Whole runs come first, since loops of a known length vectorize.
void write_bf16(std::span<const float> values, uint8_t* out) {
  size_t first = 0;
  for (; first + kRun <= values.size(); first += kRun) {
    std::array<uint16_t, kRun> run;
    for (int k = 0; k < kRun; ++k) run[k] = to_bf16(values[first + k]);
    std::memcpy(out + 2 * first, run.data(), sizeof(run));
  }
  for (; first < values.size(); ++first) put_half(out + 2 * first, to_bf16(values[first]));
}

struct Fit {
  Codes codes;
  float scale = 0;      // the best for these codes, by least squares
  float explained = 0;  // of the block's sum of squares
};

Fit fit_q4_0(const float* block, float scale) {
  Fit fit{round_block<8>(block, scale)};
  Lanes products{};
  Lanes squares{};
  for (int first = 0; first < kRun; first += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto level = static_cast<float>(fit.codes[first + lane] - 8);
      products[lane] += level * block[first + lane];
      squares[lane] += level * level;
    }
  }
  const float product = std::reduce(products.begin(), products.end());
  fit.scale = product / std::max(std::reduce(squares.begin(), squares.end()), 1.0F);
  fit.explained = fit.scale * product;
  return fit;
}

// Putting the extreme at level -8 recovers weights that were trained for this grid. Others often
// fit better a little to either side.
void write_q4_0(const float* block, uint8_t* out) {
  const float extreme = extreme_of(block);
  Fit best = fit_q4_0(block, extreme / -8);
  for (const float level : {-8.6F, -7.4F}) {
    const Fit other = fit_q4_0(block, extreme / level);
    if (other.explained > best.explained) best = other;
  }
  put_half(out, to_f16(best.scale));
  for (int k = 0; k < kRun / 2; ++k) {
    out[2 + k] = static_cast<uint8_t>(best.codes[k] | best.codes[k + kRun / 2] << 4);
  }
}

}  // namespace

void write_row(Type type, std::span<const float> values, uint8_t* out) {
  const auto each = [&](size_t count, auto write) {
    for (size_t first = 0; first < values.size(); first += count, out += block_bytes(type)) {
      write(&values[first], out);
    }
  };
  switch (type) {
    case Type::f32: std::memcpy(out, values.data(), values.size_bytes()); return;
    case Type::f16: return each(1, [](const float* x, uint8_t* at) { put_half(at, to_f16(*x)); });
    case Type::bf16: return write_bf16(values, out);
    case Type::q8_0: return each(kRun, write_q8_0);
    case Type::q4_0: return each(kRun, write_q4_0);
    default: fail(Fault::internal, "rows cannot be written as {}", to_string({.type = type}));
  }
}

}  // namespace quern
