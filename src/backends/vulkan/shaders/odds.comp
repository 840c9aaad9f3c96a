#version 460
// Log-probabilities in two stages. Before the draw changes any logit, each workgroup surveys its
// block; after it, one for each row joins the surveys. Floats are added in an order that only the
// vocabulary decides, so a row's odds do not depend on the other rows.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/logits.glsl"

layout(constant_id = 0) const uint kStage = kSurvey;

struct Entry {
  int token;
  float logprob;
};

ARRAY(Entries, Entry, 4);  // an Odds is the drawn token's, and then those of the list
ARRAY(Surveys, LogitSurvey, 8);
#define survey(block) Surveys(params.surveys).at[group_id.y * params.blocks + (block)]

shared float drawn_logit;

// Is 0 for minus infinity, even where that is the largest.
float relative_weight(float logit, float largest) {
  return logit == -kInfinity ? 0 : exp(logit - largest);
}

Rank candidate(uint i) {
  if (kStage == kSurvey)
    return own_token(i) < params.vocabulary ? rank_of(logits[i], own_token(i)) : kNoRank;
  const uint index = i * kThreads + thread_id;
  const uint block = index / draw.alternatives;
  if (block >= params.blocks) return kNoRank;
  return unpackUint2x32(survey(block).ranks[index % draw.alternatives]);
}

// Thread n gets the n-th highest of the candidates, of which each thread has `own`.
Rank listed_rank(uint own) {
  Rank kept = kNoRank;
  Rank last = ~kNoRank;
  for (uint place = 0; place < draw.alternatives; ++place) {
    Rank next = kNoRank;
    for (uint i = 0; i < own; ++i) {
      const Rank rank = candidate(i);
      if (is_below(rank, last)) next = higher(next, rank);
    }
    last = highest_rank(next);
    if (thread_id == place) kept = last;
  }
  return kept;
}

void survey_block() {
  load_logits();
  const float largest = largest_in_block();
  float sum = 0;
  [[unroll]] for (uint i = 0; i < kOwnTokens; ++i) sum += relative_weight(logits[i], largest);
  sum = workgroup_sum(sum);
  const Rank rank = listed_rank(kOwnTokens);
  if (thread_id < draw.alternatives) survey(group_id.x).ranks[thread_id] = packUint2x32(rank);
  if (thread_id != 0) return;
  survey(group_id.x).largest = largest;
  survey(group_id.x).sum = sum;
}

// The mask has left the drawn token's logit alone, but an adjustment may not have.
float unadjusted_logit(int token) {
  if (thread_id == 0) drawn_logit = row_logits().at[token];
  barrier();
  for (uint i = thread_id; i < draw.adjustment_count; i += kThreads) {
    const Adjustment spent = ConstAdjustments(params.adjustments).at[draw.first_adjustment + i];
    if (spent.token == token) drawn_logit = spent.shift;
  }
  barrier();
  return drawn_logit;
}

void report_row() {
  const int token = ConstInts(params.tokens).at[group_id.y];
  if (token == kNoToken) return;
  float largest = -kInfinity;
  for (uint block = thread_id; block < params.blocks; block += kThreads)
    largest = max(largest, survey(block).largest);
  largest = workgroup_max(largest);
  float sum = 0;
  for (uint block = thread_id; block < params.blocks; block += kThreads)
    sum += survey(block).sum * relative_weight(survey(block).largest, largest);
  const float log_sum = log(workgroup_sum(sum));
  const Rank rank = listed_rank(ceil_div(params.blocks * draw.alternatives, kThreads));
  precise const float drawn = unadjusted_logit(token) - largest - log_sum;
  precise const float listed = ranked_score(rank) - largest - log_sum;

  Entries odds = Entries(params.host_odds);
  const uint first = group_id.y * (1 + kListedTokens);
  if (thread_id == 0) odds.at[first] = Entry(token, drawn);
  if (thread_id < kListedTokens)
    odds.at[first + 1 + thread_id] = Entry(ranked_token(rank), rank == kNoRank ? 0 : listed);
}

void main() {
  load_draw();
  if (draw.alternatives < 0) return;
  if (kStage == kReport) report_row();
  else survey_block();
}
