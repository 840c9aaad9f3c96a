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

// A sortable score above the complement of its token, so the lower id wins a tie.
#define Rank uvec2
const Rank kNoRank = Rank(0);

Rank rank_of(float score, int token) { return Rank(~token, sortable(score)); }
int ranked_token(Rank rank) { return ~int(rank.x); }
float ranked_score(Rank rank) { return from_sortable(rank.y); }
bool is_below(Rank one, Rank other) { return one.y == other.y ? one.x < other.x : one.y < other.y; }
Rank higher(Rank one, Rank other) { return is_below(one, other) ? other : one; }

shared uint highest_score;
shared uint highest_token;

// All the workgroup's threads must call it, and all get the result. With subgroupMax in place of
// the atomics, NVIDIA's driver 580 gives wrong results when it is called in a loop.
Rank highest_rank(Rank rank) {
  barrier();
  if (thread_id == 0) highest_score = highest_token = 0;
  barrier();
  atomicMax(highest_score, rank.y);
  barrier();
  if (rank.y == highest_score) atomicMax(highest_token, rank.x);
  barrier();
  return Rank(highest_token, highest_score);
}

#endif
