// One tap of a convolution, straight from the pixels and with the output channels in lanes.
#if defined(QUERN_CPU_CONVOLUTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_CONVOLUTION_INL_H
#undef QUERN_CPU_CONVOLUTION_INL_H
#else
#define QUERN_CPU_CONVOLUTION_INL_H
#endif

#include <algorithm>

#include "backends/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

/// Each pixel of a tile takes a general register too, for its place in the input.
constexpr int kPixelTile = kHas32Registers ? 8 : 6;

/// A tile of pixels, and two vectors of output channels.
struct TapProduct {
  template <int kPixels>
  static void run(const TapJob& job, int first_pixel, int first_output) {
    float* output = job.output + first_pixel * job.outputs + first_output;
    const float* input = job.input + first_pixel * job.input_stride;
    const float* weights = job.weights + first_output;
    TileSums<kPixels> sums(output, job.outputs);
    const int span = kPixels * job.input_stride;
    const float* coming = input + span;  // the next tile's
    const int share = span / job.inputs;
    for (int channel = 0; channel < job.inputs; ++channel, weights += job.outputs) {
      __builtin_prefetch(coming + channel * share);
      const Floats upper = hn::LoadU(kF32, weights);
      const Floats lower = hn::LoadU(kF32, weights + kLanes);
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const Floats x = splat(input[pixel * job.input_stride + channel]);
        sums.vectors[pixel][0] = hn::MulAdd(upper, x, sums.vectors[pixel][0]);
        sums.vectors[pixel][1] = hn::MulAdd(lower, x, sums.vectors[pixel][1]);
      }
    }
    sums.store(output, job.outputs);
  }
};

// One pixel, and a vector of output channels or what is left of them.
inline void add_tap_to_vector(const TapJob& job, int pixel, int first_output) {
  float* output = job.output + pixel * job.outputs + first_output;
  const int left = job.outputs - first_output;
  Floats sum = load(output, left);
  for (int channel = 0; channel < job.inputs; ++channel) {
    sum = hn::MulAdd(load(job.weights + channel * job.outputs + first_output, left),
                     splat(job.input[pixel * job.input_stride + channel]), sum);
  }
  store(sum, output, left);
}

inline void add_tap(const TapJob& job) {
  int output = 0;
  for (; output + kPanelRows <= job.outputs; output += kPanelRows) {
    for (int pixel = 0; pixel < job.pixels; pixel += kPixelTile) {
      run_tile<TapProduct, kPixelTile>(std::min(kPixelTile, job.pixels - pixel), job, pixel,
                                       output);
    }
  }
  for (; output < job.outputs; output += kLanes) {
    for (int pixel = 0; pixel < job.pixels; ++pixel) add_tap_to_vector(job, pixel, output);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
