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

// Copies what one pixel of the output sees, as [tap row][tap column][channel].
void gather_window(const op::Filter& op, const float* input, int channels, int64_t pixel,
                   float* window) {
  const auto [height, width] = op.raster;
  const int before = op.stride == 1 ? op.taps / 2 : 0;
  const int64_t top = pixel / (width / op.stride) * op.stride - before;
  const int64_t left = pixel % (width / op.stride) * op.stride - before;
  for (int64_t y = top; y < top + op.taps; ++y) {
    for (int64_t x = left; x < left + op.taps; ++x) {
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      window = inside ? std::copy_n(input + (y * width + x) * channels, channels, window)
                      : std::fill_n(window, channels, 0.0F);
    }
  }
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
      scratch_(bytes(setup)) {}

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
  auto* windows = reinterpret_cast<float*>(operand + kBlockPixels * operand_bytes(layout));
  const int channels = layout.columns / (op.taps * op.taps);
  const int tile = kernels_.tile(layout);
  for (int done = 0; done < count; done += tile) {
    const int pixels = std::min(tile, count - done);
    std::array<const float*, kLargestTile> rows{};
    for (int i = 0; i < pixels; ++i) {
      gather_window(op, input, channels, first + done + i, windows + i * layout.columns);
      rows[i] = windows + i * layout.columns;
    }
    kernels_.prepare(layout, std::span(rows).first(pixels), {},
                     operand + done * operand_bytes(layout));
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
