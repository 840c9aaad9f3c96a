#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/weights.h"
#include "base/thread_pool.h"

namespace quern::cpu {

/// Runs a Filter as a matrix product. A thread gathers the windows of a few pixels at a time, so
/// the picture is never unrolled as a whole.
class PictureFilter {
 public:
  struct Values {
    const float* input = nullptr;
    const float* residual = nullptr;
    float* output = nullptr;
  };

  PictureFilter(const Setup& setup, const Weights& weights, ThreadPool& pool);
  static int64_t bytes(const Setup& setup);

  void run(const op::Filter& op, const Values& values);

 private:
  /// Makes the operand for `count` pixels of the output from `first` on, in a thread's scratch.
  const uint8_t* prepare(const op::Filter& op, const float* input, int64_t first, int count,
                         int thread) const;

  const Kernels& kernels_;
  const Weights& weights_;
  ThreadPool& pool_;
  int64_t thread_bytes_;
  PageBuffer scratch_;        // for each thread, an operand and then one tile's windows
  std::vector<float> zeros_;  // a pixel outside the picture
};

/// Runs a GroupNorm. Its sums are doubles, in an order that the picture's size alone decides.
class GroupNormalizer {
 public:
  GroupNormalizer(const Setup& setup, const Weights& weights, ThreadPool& pool);
  static int64_t bytes(const Setup& setup);

  void run(const op::GroupNorm& op, const float* input, float* output);

 private:
  void find_moments(const op::GroupNorm& op, int channels, const float* input);

  const Setup& setup_;
  const Weights& weights_;
  ThreadPool& pool_;
  PageBuffer sums_;  // [band][of values, of squares][channel]
  // By channel:
  std::vector<float> means_;
  std::vector<float> scales_;
};

void enlarge(const Raster& raster, int channels, const float* input, float* output,
             ThreadPool& pool);

}  // namespace quern::cpu
