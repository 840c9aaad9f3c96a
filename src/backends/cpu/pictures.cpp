#include "backends/cpu/pictures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

namespace quern::cpu {
namespace {

// Few enough that their windows of 9 x 512 channels stay in the second cache while panels pass.
constexpr int kBlockPixels = 48;
static_assert(kBlockPixels <= kBlockTokens && kBlockPixels % kLargestTile == 0);

constexpr int kBands = 256;

int64_t filter_thread_bytes(const Setup& setup) {
  return setup.largest<op::Filter>([&](const op::Filter& op) {
    const Layout layout = setup.layout(op.projection.weight);
    const int64_t windows = int64_t{sizeof(float)} * kLargestTile * layout.columns;
    return round_up(kBlockPixels * operand_bytes(layout) + windows, Slot::kAlignment);
  });
}

// What some pixels of a Filter's output see.
class Windows {
 public:
  Windows(const op::Filter& op, const float* input, int channels, int64_t first_pixel, int pixels)
      : raster_(op.raster), taps_(op.taps), input_(input), channels_(channels) {
    const int before = op.stride == 1 ? op.taps / 2 : 0;
    const int width = raster_.width / op.stride;
    Corner pixel{static_cast<int>(first_pixel / width), static_cast<int>(first_pixel % width)};
    for (Corner& corner : std::span(corners_).first(pixels)) {
      corner = {pixel.top * op.stride - before, pixel.left * op.stride - before};
      if (++pixel.left == width) pixel = {pixel.top + 1, 0};
    }
  }

  /// The channels under one tap, which are `outside` past the picture's edges.
  const float* under(int pixel, int tap, const float* outside) const {
    const int64_t y = corners_[pixel].top + tap / taps_;
    const int64_t x = corners_[pixel].left + tap % taps_;
    const bool inside = y >= 0 && y < raster_.height && x >= 0 && x < raster_.width;
    return inside ? input_ + (y * raster_.width + x) * channels_ : outside;
  }

 private:
  struct Corner {
    int top = 0;
    int left = 0;
  };

  Raster raster_;
  int taps_;
  const float* input_;
  int channels_;
  std::array<Corner, kLargestTile> corners_;
};

int64_t most_filter_inputs(const Setup& setup) {
  return setup.largest<op::Filter>([&](const op::Filter& op) {
    return setup.graph().weights[op.projection.weight].columns / (op.taps * op.taps);
  });
}

int64_t most_channels(const Setup& setup) {
  return setup.largest<op::GroupNorm>(
      [&](const op::GroupNorm& op) { return setup.graph().weights[op.gain].columns; });
}

// Calls `work(band, offset)` with the offset of each pixel, in order within each band.
template <typename Work>
void for_each_pixel(ThreadPool& pool, const Raster& raster, int channels, const Work& work) {
  pool.run(kBands, [&](int band, int) {
    const int64_t end = raster.pixels() * (band + 1) / kBands;
    for (int64_t pixel = raster.pixels() * band / kBands; pixel < end; ++pixel) {
      work(band, pixel * channels);
    }
  });
}

}  // namespace

PictureFilter::PictureFilter(const Setup& setup, const Weights& weights, ThreadPool& pool)
    : kernels_(setup.kernels),
      weights_(weights),
      pool_(pool),
      thread_bytes_(filter_thread_bytes(setup)),
      scratch_(bytes(setup)),
      zeros_(most_filter_inputs(setup)) {}

int64_t PictureFilter::bytes(const Setup& setup) {
  return setup.threads * filter_thread_bytes(setup);
}

void PictureFilter::run(const op::Filter& op, const Values& values) {
  const Matrix& matrix = weights_.matrix(op.projection.weight);
  const int panel_rows = matrix.layout.panel_rows();
  const int64_t pixels = op.raster.pixels() / (op.stride * op.stride);
  pool_.run(static_cast<int>(ceil_div<int64_t>(pixels, kBlockPixels)), [&](int block, int thread) {
    const int64_t first = int64_t{block} * kBlockPixels;
    const auto count = static_cast<int>(std::min<int64_t>(kBlockPixels, pixels - first));
    const uint8_t* operand = prepare(op, values.input, first, count, thread);
    for (int panel = 0; panel < matrix.panels; ++panel) {
      const int64_t at = first * matrix.rows + panel * panel_rows;
      kernels_.project({.product = weights_.product(op.projection, 0, panel, operand),
                        .tokens = count,
                        .rows = std::min(panel_rows, matrix.rows - panel * panel_rows),
                        .residual = values.residual == nullptr ? nullptr : values.residual + at,
                        .output = values.output + at,
                        .stride = matrix.rows});
    }
  });
}

const uint8_t* PictureFilter::prepare(const op::Filter& op, const float* input, int64_t first,
                                      int count, int thread) const {
  const Layout& layout = weights_.matrix(op.projection.weight).layout;
  uint8_t* operand = scratch_.data() + thread * thread_bytes_;
  auto* copies = reinterpret_cast<float*>(operand + kBlockPixels * operand_bytes(layout));
  const int taps = op.taps * op.taps;
  Layout one_tap = layout;
  one_tap.columns /= taps;
  const int channels = one_tap.columns;
  const int tile = kernels_.tile(layout);
  for (int done = 0; done < count; done += tile) {
    std::array<const float*, kLargestTile> room{};
    const std::span rows(room.data(), std::min(tile, count - done));
    const auto pixels = static_cast<int>(rows.size());
    const Windows windows(op, input, channels, first + done, pixels);
    uint8_t* to = operand + done * operand_bytes(layout);
    // Whole runs of floats make a tile for each tap, and these in turn are the window's tile.
    if (!layout.scheme && channels % kRun == 0) {
      const int element_bytes =
          kernels_.multiplies_pairs && layout.float_type == Type::bf16 ? 2 : 4;
      for (int tap = 0; tap < taps; ++tap, to += pixels * channels * element_bytes) {
        for (int i = 0; i < pixels; ++i) rows[i] = windows.under(i, tap, zeros_.data());
        kernels_.prepare(one_tap, rows, {}, to);
      }
      continue;
    }
    float* copy = copies;
    for (int i = 0; i < pixels; ++i) {
      rows[i] = copy;
      for (int tap = 0; tap < taps; ++tap) {
        copy = std::copy_n(windows.under(i, tap, zeros_.data()), channels, copy);
      }
    }
    kernels_.prepare(layout, rows, {}, to);
  }
  return operand;
}

GroupNormalizer::GroupNormalizer(const Setup& setup, const Weights& weights, ThreadPool& pool)
    : setup_(setup),
      weights_(weights),
      pool_(pool),
      sums_(bytes(setup)),
      means_(most_channels(setup)),
      scales_(means_.size()) {}

int64_t GroupNormalizer::bytes(const Setup& setup) {
  return most_channels(setup) * kBands * 2 * int64_t{sizeof(double)};
}

void GroupNormalizer::run(const op::GroupNorm& op, const float* input, float* output) {
  const Kernels& kernels = setup_.kernels;
  const auto channels = static_cast<int>(setup_.graph().weights[op.gain].columns);
  find_moments(op, channels, input);
  const float* bias = weights_.floats(op.bias);
  for_each_pixel(pool_, op.raster, channels, [&](int /*band*/, int64_t offset) {
    // The mean is not folded into the bias, since it may be far larger than the spread.
    float* out = output + offset;
    kernels.add_scaled(input + offset, -1, means_.data(), channels, out);
    kernels.add_product(bias, scales_.data(), out, channels, out);
    if (op.silu) kernels.apply(out, channels, Function::silu, out);
  });
}

void GroupNormalizer::find_moments(const op::GroupNorm& op, int channels, const float* input) {
  const auto sums_of = [&](int band) { return sums_.data<double>() + band * 2 * channels; };
  std::fill(sums_of(0), sums_of(kBands), 0.0);
  for_each_pixel(pool_, op.raster, channels, [&](int band, int64_t offset) {
    double* sums = sums_of(band);
    for (int channel = 0; channel < channels; ++channel) {
      const double value = input[offset + channel];
      sums[channel] += value;
      sums[channels + channel] += value * value;
    }
  });
  double* totals = sums_of(0);
  for (int band = 1; band < kBands; ++band) {
    std::transform(totals, totals + 2 * channels, sums_of(band), totals, std::plus());
  }

  const float* gain = weights_.floats(op.gain);
  const int size = channels / op.groups;
  const auto average = [&](const double* sums) {
    return std::accumulate(sums, sums + size, 0.0) / static_cast<double>(op.raster.pixels() * size);
  };
  for (int first = 0; first < channels; first += size) {
    const double mean = average(totals + first);
    const double variance = std::max(average(totals + channels + first) - mean * mean, 0.0);
    for (int channel = first; channel < first + size; ++channel) {
      means_[channel] = static_cast<float>(mean);
      scales_[channel] = static_cast<float>(gain[channel] / std::sqrt(variance + op.epsilon));
    }
  }
}

void enlarge(const Raster& raster, int channels, const float* input, float* output,
             ThreadPool& pool) {
  const int64_t line = int64_t{raster.width} * channels;
  pool.run(2 * raster.height, [&](int y, int) {
    const float* in = input + y / 2 * line;
    float* out = output + 2 * line * y;
    for (int x = 0; x < 2 * raster.width; ++x) {
      out = std::copy_n(in + int64_t{x / 2} * channels, channels, out);
    }
  });
}

}  // namespace quern::cpu
