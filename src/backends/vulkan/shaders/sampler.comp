#version 460
// Sampling without a sort. Top-k and top-p each come down to a lowest allowed logit, which is found
// a byte at a time; the draw is then the highest noisy score above that floor. Weights are summed
// as integers, so the result does not depend on the order in which workgroups run.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/arrival.glsl"
#include "backends/vulkan/shaders/logits.glsl"

layout(constant_id = 0) const uint kStage = kDraw;

COHERENT_ARRAY(DrawStates, DrawState, 8);
COHERENT_ARRAY(Ranks, Rank, 8);
#define state DrawStates(params.states).at[group_id.y]

// A probability relative to the largest has 40 bits. Atomics add 32, so it is summed in halves.
const uint kHalfBits = 20;
shared uint low_halves[kSearchBins];
shared uint high_halves[kSearchBins];
shared uint64_t bins[kSearchBins];

bool is_broken(float logit) { return is_nan(logit) || logit == kInfinity; }

bool ends_row() {
  const uint kStateBytes = 24 + 8 * kSearchBins;
  return arrives_last(params.states + uint64_t(group_id.y) * kStateBytes, params.blocks);
}

void adjust() {
  Adjustments adjustments = Adjustments(params.adjustments);
  for (uint i = group_id.x * kThreads + thread_id; i < draw.adjustment_count;
       i += params.blocks * kThreads) {
    const Adjustment adjustment = adjustments.at[draw.first_adjustment + i];
    const float logit = row_logits().at[adjustment.token];
    row_logits().at[adjustment.token] =
        (logit > 0 ? logit / adjustment.divisor : logit * adjustment.divisor) + adjustment.shift;
    adjustments.at[draw.first_adjustment + i].shift = logit;
  }
}

// A broken logit stays, so that the draw reports it.
void mask() {
  if (draw.first_mask_word < 0 || draw.given != kNoToken) return;
  [[unroll]] for (uint i = 0; i < kOwnTokens; ++i) {
    const int token = own_token(i);
    if (token >= params.vocabulary || is_broken(logits[i])) continue;
    const uint word = ConstUints(params.masks).at[draw.first_mask_word + token / 32];
    if ((word >> token % 32 & 1) == 0) row_logits().at[token] = -kInfinity;
  }
}

void find_largest() {
  const float largest = largest_in_block();
  if (thread_id == 0) atomicMax(state.largest, sortable(largest));
}

uint pass_shift() { return 8 * (kSearchPasses - 1 - params.pass); }

// Adds the weight of the logits that match the prefix to the bins of their next byte.
void fill_bins(uint prefix) {
  const float largest = from_sortable(state.largest);
  const uint lowest = state.lowest;
  low_halves[thread_id] = high_halves[thread_id] = 0;
  barrier();
  [[unroll]] for (uint i = 0; i < kOwnTokens; ++i) {
    const uint key = sortable(logits[i]);
    const uint bin = (key ^ prefix) >> pass_shift();
    if (key < lowest || bin >= kSearchBins) continue;
    if (kStage == kSearchTopK) {
      atomicAdd(low_halves[bin], 1);
    } else {
      const float weight = exp((logits[i] - largest) / draw.temperature) * (1 << kHalfBits);
      atomicAdd(low_halves[bin], uint(fract(weight) * (1 << kHalfBits)));
      if (weight >= 1) atomicAdd(high_halves[bin], uint(weight));
    }
  }
  barrier();
  const uint64_t weight = low_halves[thread_id] + (uint64_t(high_halves[thread_id]) << kHalfBits);
  if (weight == 0) return;
  const uint64_t low_sum = uint64_t(atomicAdd(state.low_bins[thread_id], uint(weight))) + uint(weight);
  const uint high = uint(weight >> 32) + uint(low_sum >> 32);
  if (high != 0) atomicAdd(state.high_bins[thread_id], high);
}

uint64_t weight_to_keep(uint64_t total) {
  if (kStage == kSearchTopK) return draw.top_k;
  const uint64_t share = uint(draw.top_p * 4294967296.0);
  return (total >> 32) * share + (uint(total) * share + 0xffffffffu >> 32);
}

// Finds the bin in which the weight, summed from the top, reaches what is missing.
void choose_bin(uint prefix) {
  const uint64_t own = packUint2x32(uvec2(state.low_bins[thread_id], state.high_bins[thread_id]));
  state.low_bins[thread_id] = state.high_bins[thread_id] = 0;
  bins[thread_id] = own;
  uint64_t missing = state.missing;
  memoryBarrierBuffer();
  barrier();
  uint64_t above = 0;
  uint64_t total = 0;
  for (uint bin = 0; bin < kSearchBins; ++bin) {
    total += bins[bin];
    if (bin > thread_id) above += bins[bin];
  }
  if (params.pass == 0) missing = max(min(weight_to_keep(total), total), 1ul);
  if (above >= missing || above + own < missing) return;
  state.missing = missing - above;
  prefix |= thread_id << pass_shift();
  if (params.pass == kSearchPasses - 1) state.lowest = prefix;
  else state.prefix = prefix;
}

void search() {
  const bool filters =
      kStage == kSearchTopK ? draw.top_k > 0 && draw.top_k < params.vocabulary : draw.top_p < 1;
  if (!filters || draw.temperature == 0) return;
  const uint prefix = params.pass == 0 ? 0 : state.prefix;
  fill_bins(prefix);
  if (ends_row()) choose_bin(prefix);
}

// The same as token_uniform in graph/sampling.h.
float token_uniform(int token) {
  uint64_t bits = draw.key + 0x9e3779b97f4a7c15ul * token;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ul;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebul;
  const uint high = uint((bits ^ bits >> 31) >> 32);
  return min((float(high) + 0.5) / 4294967296.0, 1 - 1 / 16777216.0);
}

// Near 1, GLSL's log is good only to an absolute error, and these draws decide the rare tokens.
float gumbel_noise(int token) {
  const float u = token_uniform(token);
  const float series = u * (1 + u * (1 / 2.0 + u * (1 / 3.0 + u * (1 / 4.0 + u / 5))));
  return -log(u < 1 / 16.0 ? series : -log(1 - u));
}

Rank best_in_block() {
  uint lowest = state.lowest;
  if (draw.temperature != 0 && draw.min_p > 0)
    lowest = max(lowest, sortable(from_sortable(state.largest) + draw.temperature * log(draw.min_p)));
  Rank best = kNoRank;
  [[unroll]] for (uint i = 0; i < kOwnTokens; ++i) {
    float score = logits[i];
    if (draw.temperature != 0) score += draw.temperature * gumbel_noise(own_token(i));
    if (sortable(logits[i]) < lowest) score = -kInfinity;
    if (is_broken(logits[i])) score = kInfinity;  // wins, and is then reported
    best = higher(best, rank_of(score, own_token(i)));
  }
  return highest_rank(best);
}

void draw_token() {
  Ranks winners = Ranks(params.winners + uint64_t(group_id.y) * params.blocks * 8);
  Rank best = best_in_block();
  if (thread_id == 0) winners.at[group_id.x] = best;
  if (!ends_row()) return;
  for (uint block = thread_id; block < params.blocks; block += kThreads)
    best = higher(best, winners.at[block]);
  best = highest_rank(best);
  if (thread_id != 0) return;
  int token = draw.given == kNoToken ? ranked_token(best) : draw.given;
  if (isinf(ranked_score(best))) token = kNoToken;
  Ints(params.tokens).at[group_id.y] = Ints(params.host_tokens).at[group_id.y] = token;
  state.largest = state.lowest = 0;
}

void main() {
  load_draw();
  if (kStage != kAdjust) load_logits();
  switch (kStage) {
    case kAdjust: adjust(); break;
    case kMask: mask(); break;
    case kFindLargest: find_largest(); break;
    case kDraw: draw_token(); break;
    default: search();
  }
}
