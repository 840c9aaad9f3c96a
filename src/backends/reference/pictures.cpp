// The ops that see a value as one picture.
#include "backends/reference/executor.h"
#include "backends/reference/vectors.h"

namespace quern {

ReferenceExecutor::Vectors ReferenceExecutor::pixels(ValueId value, const Raster& raster) {
  const Vector all = numbers(value);
  return reference::split(all.data(), raster.pixels(), all.size() / raster.pixels());
}

void ReferenceExecutor::run(const op::Filter& op) {
  const auto [height, width] = op.raster;
  const Raster result{height / op.stride, width / op.stride};
  const Vectors in = pixels(op.input, op.raster);
  const Vectors out = pixels(op.output, result);
  const size_t channels = in[0].size();
  const size_t terms = channels * op.taps * op.taps;
  const int before = op.stride == 1 ? op.taps / 2 : 0;
  for (int y = 0; y < result.height; ++y) {
    std::vector<float> line(result.width * terms);
    const Vectors windows = reference::split(line.data(), result.width, terms);
    for (int x = 0; x < result.width; ++x) {
      for (int tap = 0; tap < op.taps * op.taps; ++tap) {
        const int from_y = y * op.stride - before + tap / op.taps;
        const int from_x = x * op.stride - before + tap % op.taps;
        if (from_y < 0 || from_y >= height || from_x < 0 || from_x >= width) continue;
        std::ranges::copy(in[from_y * width + from_x], &windows[x][tap * channels]);
      }
    }
    const auto first = out.begin() + int64_t{y} * result.width;
    project(op.projection, 0, windows, {first, first + result.width});
  }
}

void ReferenceExecutor::run(const op::Enlarge& op) {
  const auto [height, width] = op.raster;
  const Vectors in = pixels(op.input, op.raster);
  const Vectors out = pixels(op.output, {2 * height, 2 * width});
  for (int y = 0; y < 2 * height; ++y) {
    for (int x = 0; x < 2 * width; ++x)
      std::ranges::copy(in[y / 2 * width + x / 2], out[y * 2 * width + x].begin());
  }
}

void ReferenceExecutor::run(const op::GroupNorm& op) {
  const std::vector<float> gain = unpack(weight(op.gain));
  const std::vector<float> bias = unpack(weight(op.bias));
  const Vector in = numbers(op.input);
  const Vector out = numbers(op.output);
  const size_t channels = gain.size();
  const size_t group_size = channels / op.groups;
  const auto count = static_cast<double>(in.size()) / op.groups;
  const auto group_of = [&](size_t i) { return i % channels / group_size; };
  std::vector<double> mean(op.groups);
  std::vector<double> variance(op.groups);
  for (size_t i = 0; i < in.size(); ++i) mean[group_of(i)] += in[i] / count;
  for (size_t i = 0; i < in.size(); ++i)
    variance[group_of(i)] += std::pow(in[i] - mean[group_of(i)], 2) / count;
  for (size_t i = 0; i < in.size(); ++i) {
    const double standard =
        (in[i] - mean[group_of(i)]) / std::sqrt(variance[group_of(i)] + op.epsilon);
    out[i] = gain[i % channels] * static_cast<float>(standard) + bias[i % channels];
  }
}

}  // namespace quern
