#ifndef QUERN_SHADERS_SAMPLER_H
#define QUERN_SHADERS_SAMPLER_H

#include "backends/vulkan/shaders/shared.h"

QUERN_BEGIN_SHARED

// The stages of sampler.comp, in their order.
const uint kAdjust = 0;
const uint kMask = 1;
const uint kFindLargest = 2;
const uint kSearchTopK = 3;
const uint kSearchTopP = 4;
const uint kDraw = 5;
// Those of odds.comp, before and after them.
const uint kSurvey = 0;
const uint kReport = 1;

const int kSamplerThreads = 256;
const int kBlockTokens = 2048;  // the part of a row that one workgroup takes
const int kSearchPasses = 4;    // one for each byte of a logit
const int kSearchBins = 256;
const int kListedTokens = 20;  // Odds::kMostAlternatives

/// What a row's workgroups share. It must start as zeros, and each draw leaves it fit for the next.
struct DrawState {
  uint arrivals;
  uint largest;      // sortable
  uint lowest;       // sortable: the floor that the filters have set so far
  uint prefix;       // the leading bits of the floor being searched for
  uint64_t missing;  // the weight that the search has yet to find
  uint low_bins[kSearchBins];
  uint high_bins[kSearchBins];
};

/// What Odds need to know of one block.
struct LogitSurvey {
  float largest;
  float sum;                      // of exp(logit - largest)
  uint64_t ranks[kListedTokens];  // of the likeliest
};

struct SamplerParams {
  Address logits;
  Address draws;
  /// Each belongs to one draw. Once it is applied, `shift` holds the logit as it was before.
  Address adjustments;
  Address masks;
  Address tokens;
  Address host_tokens;
  Address host_odds;
  Address states;   // [rows]
  Address winners;  // [rows, blocks] ranks
  Address surveys;  // [rows, blocks]
  int vocabulary;
  int blocks;
  int pass;
};

QUERN_END_SHARED

#endif
