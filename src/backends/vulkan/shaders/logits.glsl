// How workgroups divide a step's logits: a block of tokens along x, and a row along y.
#ifndef QUERN_SHADERS_LOGITS_GLSL
#define QUERN_SHADERS_LOGITS_GLSL

#include "backends/vulkan/shaders/numbers.glsl"
#include "backends/vulkan/shaders/reduce.glsl"
#include "backends/vulkan/shaders/sampler.h"

PARAMETERS(SamplerParams);

// As in graph/sampling.h.
const int kNoToken = -1;

struct Adjustment {
  int token;
  float divisor;
  float shift;
};

struct Draw {
  uint64_t key;
  float temperature;
  int top_k;
  float top_p;
  float min_p;
  int first_adjustment;
  int adjustment_count;
  int first_mask_word;
  int given;
  int alternatives;
};

ARRAY(Adjustments, Adjustment, 4);
ARRAY(Draws, Draw, 8);

const uint kOwnTokens = kBlockTokens / kSamplerThreads;

Draw draw;
float logits[kOwnTokens];  // minus infinity past the end

Floats row_logits() { return Floats(params.logits + uint64_t(group_id.y) * params.vocabulary * 4); }

int own_token(uint i) { return int(group_id.x * kBlockTokens + i * kThreads + thread_id); }

void load_draw() { draw = ConstDraws(params.draws).at[group_id.y]; }

void load_logits() {
  [[unroll]] for (uint i = 0; i < kOwnTokens; ++i) {
    const float logit = row_logits().at[min(own_token(i), params.vocabulary - 1)];
    logits[i] = own_token(i) < params.vocabulary ? logit : -kInfinity;
  }
}

float largest_in_block() {
  float largest = -kInfinity;
  [[unroll]] for (uint i = 0; i < kOwnTokens; ++i) largest = max(largest, logits[i]);
  return workgroup_max(largest);
}

// A sortable score above the complement of its token, so the lower id wins a tie. 0 is no token.
#define Rank uint64_t

Rank rank_of(float score, int token) { return packUint2x32(uvec2(~token, sortable(score))); }
int ranked_token(Rank rank) { return ~int(rank); }
float ranked_score(Rank rank) { return from_sortable(uint(rank >> 32)); }

shared Rank subgroup_ranks[kSubgroups];

// All the workgroup's threads must call it, and all get the result.
Rank highest_rank(Rank rank) {
  const uvec2 own = unpackUint2x32(rank);
  const uint score = subgroupMax(own.y);
  const uint token = subgroupMax(own.y == score ? own.x : 0);
  barrier();
  if (subgroupElect()) subgroup_ranks[gl_SubgroupID] = packUint2x32(uvec2(token, score));
  barrier();
  for (uint i = 0; i < kSubgroups; ++i) rank = max(rank, subgroup_ranks[i]);
  return rank;
}

#endif
