#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace quern {
namespace {

constexpr int kChannels = Picture::kChannels;

// Keys' cubic with a = -0.5.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// Resamples along one axis, in PyTorch's fixed point: 16-bit weights, with as many bits after the
/// point as the largest of them leaves room for.
class Filter {
 public:
  Filter(int inputs, int outputs) {
    const double scale = static_cast<double>(inputs) / outputs;
    const double stretch = std::max(scale, 1.0);  // widening the cubic is what prevents aliasing
    std::vector<double> exact;
    for (int i = 0; i < outputs; ++i) {
      const double centre = scale * (i + 0.5);
      const int first = std::max(static_cast<int>(std::floor(centre - 2 * stretch + 0.5)), 0);
      const int end = std::min(static_cast<int>(std::floor(centre + 2 * stretch + 0.5)), inputs);
      windows_.push_back({first, end - first, exact.size()});
      for (int j = first; j < end; ++j) exact.push_back(cubic((j - centre + 0.5) * (1 / stretch)));
      const auto weights = std::span(exact).last(end - first);
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (double& weight : weights) weight /= total;
    }
    const double largest = std::ranges::max(exact);
    while (bits_ < kMostBits && std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) ++bits_;
    for (const double weight : exact) {
      weights_.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, bits_))));
    }
  }

  /// [inputs, length] to [outputs, length].
  void apply(const uint8_t* in, int64_t length, uint8_t* out) const {
    const int bits = bits_;
    std::vector<int32_t> sums(length);
    for (const Window& window : windows_) {
      std::ranges::fill(sums, 1 << (bits - 1));
      for (int tap = 0; tap < window.taps; ++tap) {
        const int16_t weight = weights_[window.weights + tap];
        const uint8_t* line = in + (window.first + tap) * length;
        for (int64_t k = 0; k < length; ++k) sums[k] += weight * line[k];
      }
      for (const int32_t sum : sums) *out++ = static_cast<uint8_t>(std::clamp(sum >> bits, 0, 255));
    }
  }

 private:
  static constexpr int kMostBits = 22;

  struct Window {
    int first;
    int taps;
    size_t weights;
  };

  std::vector<Window> windows_;
  std::vector<int16_t> weights_;
  int bits_ = 0;
};

// [rows, columns, RGB] to [columns, rows, RGB].
void transpose(const uint8_t* in, int64_t rows, int64_t columns, uint8_t* out) {
  for (int64_t x = 0; x < columns; ++x) {
    for (int64_t y = 0; y < rows; ++y, out += kChannels) {
      std::memcpy(out, in + (y * columns + x) * kChannels, kChannels);
    }
  }
}

Picture blank(PictureSize size) {
  return {size, std::vector<uint8_t>(size.area() * kChannels)};
}

// The filter runs down columns, where it vectorizes, so bands of rows are turned on their side.
Picture with_width(const Picture& picture, int width) {
  constexpr int kBand = 32;
  const Filter filter(picture.size.width, width);
  Picture result = blank({width, picture.size.height});
  std::vector<uint8_t> before(kBand * picture.row_bytes());
  std::vector<uint8_t> after(kBand * result.row_bytes());
  for (int top = 0; top < picture.size.height; top += kBand) {
    const int band = std::min(kBand, picture.size.height - top);
    transpose(picture.row(top), band, picture.size.width, before.data());
    filter.apply(before.data(), band * kChannels, after.data());
    transpose(after.data(), width, band, result.row(top));
  }
  return result;
}

Picture with_height(const Picture& picture, int height) {
  Picture result = blank({picture.size.width, height});
  Filter(picture.size.height, height).apply(picture.row(0), picture.row_bytes(), result.row(0));
  return result;
}

}  // namespace

PictureSize size_for_budget(PictureSize size, int tokens, int token_side) {
  // In the reference's order of operations, since exact fits are common and rounding decides them.
  const double pixels = static_cast<double>(tokens) * token_side * token_side;
  const double factor = std::sqrt(pixels / static_cast<double>(size.area()));
  int columns = static_cast<int>(factor * size.width / token_side);
  int rows = static_cast<int>(factor * size.height / token_side);
  if (rows == 0) {
    rows = 1;
    columns = std::min(size.width / size.height, tokens);
  } else if (columns == 0) {
    columns = 1;
    rows = std::min(size.height / size.width, tokens);
  }
  return {columns * token_side, rows * token_side};
}

Picture resize(const Picture& picture, PictureSize size) {
  if (picture.size == size) return picture;
  // The order matters, as the first pass is rounded to bytes.
  return with_height(with_width(picture, size.width), size.height);
}

}  // namespace quern
