// How the sampler's blocks divide a step's logits: a row for each blockIdx.y.
#pragma once

#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/sampler.h"

namespace quern::cuda {

constexpr int kSamplerThreads = 256;

QUERN_DEVICE float* row_logits(const SamplerParams& params) {
  return params.logits + int64_t{blockIdx.y} * params.vocabulary;
}

/// This thread's tokens of the block's row. Past the end, logits are minus infinity.
struct Share {
  static constexpr int kTokens = kSamplerBlockTokens / kSamplerThreads;
  float logits[kTokens];

  QUERN_DEVICE explicit Share(const SamplerParams& params) {
#pragma unroll
    for (int i = 0; i < kTokens; ++i)
      logits[i] = token(i) < params.vocabulary ? row_logits(params)[token(i)] : -INFINITY;
  }
  QUERN_DEVICE static int token(int i) {
    return blockIdx.x * kSamplerBlockTokens + i * kSamplerThreads + threadIdx.x;
  }
};

}  // namespace quern::cuda
