#include "backends/cpu/convolution.h"

#include <algorithm>

namespace quern::cpu {

Convolution::Convolution(const Kernels& kernels, const StripKernel& shape, const float* weights,
                         int input_width, int output_width)
    : kernels_(kernels),
      shape_(shape),
      weights_(weights),
      lines_(shape.lines.size / shape.lines.stride),
      columns_(shape.columns.size / shape.columns.stride),
      channels_in_(input_width / (shape.lines.size * shape.columns.size)),
      channels_out_(output_width / (lines_ * columns_)),
      tap_floats_((shape.depthwise ? 1 : channels_in_) * channels_out_) {}

void Convolution::run(const float* strip, int tokens, int token, float* out) const {
  const StripKernel::Axis& axis = shape_.lines;
  const int64_t line_floats = int64_t{shape_.columns.size} * channels_in_;
  for (int line = 0; line < lines_; ++line, out += columns_ * channels_out_) {
    std::fill_n(out, columns_ * channels_out_, 0.0F);
    const int start = (token * lines_ + line) * axis.stride - axis.before;
    const int end = std::min(axis.taps, tokens * axis.size - start);
    for (int tap = std::max(-start, 0); tap < end; ++tap) {
      add_line(strip + (start + tap) * line_floats,
               weights_ + tap * shape_.columns.taps * tap_floats_, out);
    }
  }
}

void Convolution::add_line(const float* line, const float* taps, float* out) const {
  const StripKernel::Axis& axis = shape_.columns;
  for (int tap = 0; tap < axis.taps; ++tap, taps += tap_floats_) {
    // The output's columns for which this tap lies inside the line.
    const int shift = tap - axis.before;
    const int first = ceil_div(std::max(-shift, 0), axis.stride);
    const int end = std::min(columns_, ceil_div(axis.size - shift, axis.stride));
    const auto input_of = [&](int column) {
      return line + (column * axis.stride + shift) * channels_in_;
    };
    if (shape_.depthwise) {
      for (int column = first; column < end; ++column) {
        float* pixel = out + column * channels_out_;
        kernels_.add_product(pixel, input_of(column), taps, channels_out_, pixel);
      }
    } else if (first < end) {
      kernels_.add_tap({.pixels = end - first,
                        .inputs = channels_in_,
                        .outputs = channels_out_,
                        .input = input_of(first),
                        .input_stride = axis.stride * channels_in_,
                        .weights = taps,
                        .output = out + first * channels_out_});
    }
  }
}

}  // namespace quern::cpu
