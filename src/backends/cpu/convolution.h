#pragma once

#include "backends/cpu/kernels.h"

namespace quern::cpu {

/// Convolves one sequence's strip.
class Convolution {
 public:
  /// The widths are those of a token's row.
  Convolution(const Kernels& kernels, const StripKernel& shape, const float* weights,
              int input_width, int output_width);

  /// Writes the row of the `token`-th of the `tokens` whose rows start at `strip`.
  void run(const float* strip, int tokens, int token, float* out) const;

 private:
  /// Adds one line of the input, under one line of taps, to one line of the output.
  void add_line(const float* line, const float* taps, float* out) const;

  const Kernels& kernels_;
  StripKernel shape_;
  const float* weights_;
  int lines_;    // of the output, in one row
  int columns_;  // of the output
  int channels_in_;
  int channels_out_;
  int tap_floats_;
};

}  // namespace quern::cpu
