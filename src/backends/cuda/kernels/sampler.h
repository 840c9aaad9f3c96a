#pragma once

#include <cstdint>
#include <span>

#include "backends/cuda/kernels/launch.h"
#include "graph/sampling.h"

namespace quern::cuda {

/// What a row's blocks share. It must start as zeros, and each draw leaves it so.
struct DrawState {
  static constexpr int kBins = 2048;
  unsigned long long best;     // a sortable score above the complement of its token
  unsigned long long missing;  // the weight that the search has yet to find
  uint32_t largest;            // sortable
  uint32_t lowest;             // sortable: the floor that the filters have set so far
  uint32_t prefix;             // the leading bits of the floor being searched for
  unsigned arrivals;
  unsigned long long bins[kBins];
};

/// The tokens of a row that one block takes.
constexpr int kSamplerBlockTokens = 2048;

QUERN_SHARED int sampler_blocks(int vocabulary) {
  return ceil_div(vocabulary, kSamplerBlockTokens);
}

/// What Odds need to know of one block's tokens.
struct LogitSurvey {
  float largest;
  float sum;                                          // of exp(logit - largest)
  unsigned long long ranks[Odds::kMostAlternatives];  // of the likeliest
};

struct SamplerParams {
  float* logits = nullptr;
  int vocabulary = 0;
  const Draw* draws = nullptr;
  /// Each belongs to one draw. If that has Odds, `shift` is replaced by the logit as it was before.
  Adjustment* adjustments = nullptr;
  const uint32_t* masks = nullptr;
  DrawState* states = nullptr;
  LogitSurvey* surveys = nullptr;  // [rows, sampler_blocks]
  int32_t* tokens = nullptr;       // for the next step
  int32_t* host_tokens = nullptr;  // pinned
  Odds* host_odds = nullptr;       // pinned
};

/// Launches only the kernels that `draws`, the host's copy, need.
void sample(Launch launch, const SamplerParams& params, std::span<const Draw> draws);

// The first and the last of those kernels, when any draw has Odds.
void survey_logits(const Launch& launch, const SamplerParams& params, int rows);
void report_odds(const Launch& launch, const SamplerParams& params, int rows);

}  // namespace quern::cuda
