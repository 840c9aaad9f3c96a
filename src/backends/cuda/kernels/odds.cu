// Log-probabilities in two kernels. Before the draw changes any logit, each block sums up its part
// of a row; after it, one block for each row joins those parts. Floats are added in an order that
// only the vocabulary decides, so a row's odds do not depend on the other rows.
#include "backends/cuda/kernels/logit_share.cuh"

namespace quern::cuda {
namespace {

// A sortable logit above the complement of its token, so the lower id wins a tie. 0 is no token.
using Rank = unsigned long long;

constexpr int kWarps = kSamplerThreads / kWarp;

QUERN_DEVICE Rank rank_of(float logit, int token) {
  return Rank{sortable(logit)} << 32 | ~static_cast<uint32_t>(token);
}

// Every thread must call this, and gets the result.
template <typename T, typename Join>
QUERN_DEVICE T across_block(T value, Join join) {
  __shared__ T of_warps[kWarps];
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = join(value, __shfl_xor_sync(kAllLanes, value, distance));
  __syncthreads();  // the last call's readers are done
  if (lane_index() == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < kWarps; ++warp) value = join(value, of_warps[warp]);
  return value;
}

QUERN_DEVICE float block_max(float value) {
  return across_block(value, [](float one, float other) { return fmaxf(one, other); });
}

QUERN_DEVICE float block_sum(float value) {
  return across_block(value, [](float one, float other) { return one + other; });
}

// Thread n gets the block's n-th highest rank, for n below `count`. A thread has `own` candidates.
template <typename Candidate>
QUERN_DEVICE Rank highest_ranks(int count, int own, Candidate candidate) {
  Rank kept = 0;
  Rank last = ~Rank{0};
  for (int place = 0; place < count; ++place) {
    Rank next = 0;
    for (int i = 0; i < own; ++i) {
      if (const Rank rank = candidate(i); rank < last) next = max(next, rank);
    }
    last = across_block(next, [](Rank one, Rank other) { return max(one, other); });
    if (threadIdx.x == place) kept = last;
  }
  return kept;
}

// Is 0 for minus infinity, even where that is the largest.
QUERN_DEVICE float relative_weight(float logit, float largest) {
  return logit == -INFINITY ? 0 : expf(logit - largest);
}

__global__ void survey_kernel(const __grid_constant__ SamplerParams params, uint64_t* stamp) {
  const int alternatives = params.draws[blockIdx.y].alternatives;
  await_inputs(stamp);
  if (alternatives < 0) return;
  const Share share(params);
  float largest = -INFINITY;
  for (const float logit : share.logits) largest = fmaxf(largest, logit);
  largest = block_max(largest);
  float sum = 0;
  for (const float logit : share.logits) sum += relative_weight(logit, largest);
  sum = block_sum(sum);
  const Rank rank = highest_ranks(alternatives, Share::kTokens, [&](int i) {
    return Share::token(i) < params.vocabulary ? rank_of(share.logits[i], Share::token(i)) : 0;
  });

  LogitSurvey& survey = params.surveys[blockIdx.y * gridDim.x + blockIdx.x];
  if (threadIdx.x < alternatives) survey.ranks[threadIdx.x] = rank;
  if (threadIdx.x != 0) return;
  survey.largest = largest;
  survey.sum = sum;
}

// The drawn token's logit as it was. The mask has left it alone, but an adjustment may not have.
QUERN_DEVICE float unadjusted_logit(const SamplerParams& params, const Draw& draw, int token) {
  __shared__ float logit;
  if (threadIdx.x == 0) logit = row_logits(params)[token];
  __syncthreads();
  for (int i = threadIdx.x; i < draw.adjustment_count; i += kSamplerThreads) {
    const Adjustment spent = params.adjustments[draw.first_adjustment + i];
    if (spent.token == token) logit = spent.shift;
  }
  __syncthreads();
  return logit;
}

__global__ void report_kernel(const __grid_constant__ SamplerParams params, uint64_t* stamp) {
  const Draw draw = params.draws[blockIdx.y];
  await_inputs(stamp);
  const int32_t token = params.tokens[blockIdx.y];
  if (draw.alternatives < 0 || token == kNoToken) return;
  const int parts = sampler_blocks(params.vocabulary);
  const LogitSurvey* surveys = params.surveys + blockIdx.y * parts;

  float largest = -INFINITY;
  for (int part = threadIdx.x; part < parts; part += kSamplerThreads)
    largest = fmaxf(largest, surveys[part].largest);
  largest = block_max(largest);
  float sum = 0;
  for (int part = threadIdx.x; part < parts; part += kSamplerThreads)
    sum += surveys[part].sum * relative_weight(surveys[part].largest, largest);
  const float log_sum = logf(block_sum(sum));
  const int count = draw.alternatives;
  const Rank rank =
      highest_ranks(count, ceil_div(parts * count, kSamplerThreads), [&](int i) -> Rank {
        const int index = i * kSamplerThreads + threadIdx.x;
        return index < parts * count ? surveys[index / count].ranks[index % count] : 0;
      });
  const float logit = unadjusted_logit(params, draw, token);

  Odds& odds = params.host_odds[blockIdx.y];
  if (threadIdx.x == 0) odds.drawn = {token, logit - largest - log_sum};
  if (threadIdx.x >= Odds::kMostAlternatives) return;
  odds.alternatives[threadIdx.x] =
      rank == 0
          ? Odds::Entry{}
          : Odds::Entry{static_cast<int32_t>(~rank), from_sortable(rank >> 32) - largest - log_sum};
}

}  // namespace

void survey_logits(const Launch& launch, const SamplerParams& params, int rows) {
  const dim3 grid(sampler_blocks(params.vocabulary), rows);
  launch_kernel(launch, survey_kernel, grid, kSamplerThreads, 0, params);
}

void report_odds(const Launch& launch, const SamplerParams& params, int rows) {
  launch_kernel(launch, report_kernel, dim3(1, rows), kSamplerThreads, 0, params);
}

}  // namespace quern::cuda
