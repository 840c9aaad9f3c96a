// Sampling without a sort. Top-k and top-p each come down to a lowest allowed logit, which a radix
// search finds in three passes; the draw is then the largest noisy score above that floor. Weights
// are summed as integers, so the result does not depend on the order in which blocks run.
#include <algorithm>

#include "backends/cuda/kernels/logit_share.cuh"

namespace quern::cuda {
namespace {

using Weight = unsigned long long;

constexpr int kThreads = kSamplerThreads;
constexpr int kPerThread = Share::kTokens;
constexpr int kBins = DrawState::kBins;
constexpr int kBinBits = 11;
constexpr int kPasses = 3;
// A probability relative to the largest has 40 bits, summed in two halves because shared memory
// adds only 32 bits atomically.
constexpr int kHalfBits = 20;
static_assert(kBins == 1 << kBinBits && kBins == kThreads * kPerThread &&
              kSamplerBlockTokens < 1 << (32 - kHalfBits));

enum class Filter : uint8_t { top_k, top_p };

struct SearchParams : SamplerParams {
  Filter filter;
  int pass;
};

QUERN_SHARED bool uses(const Draw& draw, Filter filter, int vocabulary) {
  if (draw.temperature == 0) return false;
  return filter == Filter::top_k ? draw.top_k > 0 && draw.top_k < vocabulary : draw.top_p < 1;
}

QUERN_SHARED bool is_masked(const Draw& draw) {
  return draw.first_mask_word >= 0 && draw.given == kNoToken;
}

__global__ void adjust_kernel(const __grid_constant__ SamplerParams params, uint64_t* stamp) {
  await_inputs(stamp);
  const Draw draw = params.draws[blockIdx.y];
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < draw.adjustment_count;
       i += gridDim.x * kThreads) {
    Adjustment& adjustment = params.adjustments[draw.first_adjustment + i];
    float& logit = row_logits(params)[adjustment.token];
    const float before = logit;
    logit = adjusted(before, adjustment);
    if (draw.alternatives >= 0) adjustment.shift = before;
  }
}

__global__ void mask_kernel(const __grid_constant__ SamplerParams params, uint64_t* stamp) {
  const Draw draw = params.draws[blockIdx.y];
  await_inputs(stamp);
  if (!is_masked(draw)) return;
  const Share share(params);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int token = Share::token(i);
    // A broken logit stays, so that the draw reports it.
    if (token >= params.vocabulary || !(share.logits[i] < INFINITY)) continue;
    const uint32_t word = params.masks[draw.first_mask_word + token / 32];
    if ((word >> token % 32 & 1) == 0) row_logits(params)[token] = -INFINITY;
  }
}

__global__ void largest_kernel(const __grid_constant__ SamplerParams params, uint64_t* stamp) {
  await_inputs(stamp);
  float largest = -INFINITY;
  for (const float logit : Share(params).logits) largest = fmaxf(largest, logit);
  largest = warp_max(largest);
  if (lane_index() == 0) atomicMax(&params.states[blockIdx.y].largest, sortable(largest));
}

// A pass looks at bits [shift, shift + 11) of the sortable logit; the last one has only ten left.
QUERN_DEVICE int shift_of(int pass) {
  return max(32 - kBinBits * (pass + 1), 0);
}

// Finds the bin in which the weight, summed from the top, reaches what is missing.
QUERN_DEVICE void choose_bin(const SearchParams& params, const Draw& draw, DrawState& state) {
  __shared__ Weight warp_totals[kThreads / kWarp];
  const int top = kBins - 1 - threadIdx.x * kPerThread;
  Weight bins[kPerThread];
  Weight own = 0;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) own += bins[i] = state.bins[top - i];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) state.bins[top - i] = 0;
  Weight above = own;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Weight other = __shfl_up_sync(kAllLanes, above, distance);
    if (lane_index() >= distance) above += other;
  }
  if (lane_index() == kWarp - 1) warp_totals[threadIdx.x / kWarp] = above;
  above -= own;
  Weight missing = state.missing;
  const uint32_t prefix = params.pass == 0 ? 0 : state.prefix;
  __syncthreads();

  Weight total = 0;
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    if (warp == threadIdx.x / kWarp) above += total;
    total += warp_totals[warp];
  }
  if (params.pass == 0) {
    missing = params.filter == Filter::top_k
                  ? draw.top_k
                  : static_cast<Weight>(ceil(static_cast<double>(draw.top_p) * total));
    missing = max(min(missing, total), Weight{1});
  }
#pragma unroll
  for (int i = 0; i < kPerThread; above += bins[i++]) {
    if (above >= missing || above + bins[i] < missing) continue;
    state.missing = missing - above;
    state.prefix = prefix | static_cast<uint32_t>(top - i) << shift_of(params.pass);
    if (params.pass == kPasses - 1) state.lowest = state.prefix;
  }
}

__global__ void search_kernel(const __grid_constant__ SearchParams params, uint64_t* stamp) {
  __shared__ uint32_t halves[2][kBins];
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) halves[0][bin] = halves[1][bin] = 0;
  const Draw draw = params.draws[blockIdx.y];
  await_inputs(stamp);
  if (!uses(draw, params.filter, params.vocabulary)) return;
  DrawState& state = params.states[blockIdx.y];
  const Share share(params);
  const float largest = from_sortable(state.largest);
  const uint32_t lowest = state.lowest;
  const uint32_t decided = params.pass == 0 ? 0 : ~0U << shift_of(params.pass - 1);
  const uint32_t prefix = state.prefix & decided;
  __syncthreads();

  for (const float logit : share.logits) {
    const uint32_t key = sortable(logit);
    if (key < lowest || (key & decided) != prefix) continue;
    const int bin = (key & ~decided) >> shift_of(params.pass);
    const Weight weight =
        params.filter == Filter::top_k
            ? 1
            : static_cast<Weight>(__expf((logit - largest) / draw.temperature) * 0x1p40F);
    atomicAdd(&halves[0][bin], static_cast<uint32_t>(weight) & ((1U << kHalfBits) - 1));
    if (weight >> kHalfBits != 0)
      atomicAdd(&halves[1][bin], static_cast<uint32_t>(weight >> kHalfBits));
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
    const Weight weight = halves[0][bin] + (Weight{halves[1][bin]} << kHalfBits);
    if (weight != 0) atomicAdd(&state.bins[bin], weight);
  }
  if (arrives_last(&state.arrivals, gridDim.x)) choose_bin(params, draw, state);
}

__global__ void draw_kernel(const __grid_constant__ SamplerParams params, uint64_t* stamp) {
  __shared__ unsigned long long warp_bests[kThreads / kWarp];
  const Draw draw = params.draws[blockIdx.y];
  await_inputs(stamp);
  DrawState& state = params.states[blockIdx.y];
  const Share share(params);
  const uint32_t lowest =
      max(state.lowest,
          sortable(draw.temperature == 0 ? -INFINITY
                                         : min_p_floor(draw, from_sortable(state.largest))));

  float best = -INFINITY;
  int best_token = 0;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const float logit = share.logits[i];
    float score = sortable(logit) < lowest ? -INFINITY : logit;
    if (draw.temperature != 0) score = noisy_score(score, Share::token(i), draw, best);
    if (!(logit < INFINITY)) score = INFINITY;  // wins, and is then reported
    if (score > best) {
      best = score;
      best_token = Share::token(i);
    }
  }
  const uint32_t key = __reduce_max_sync(kAllLanes, sortable(best));
  const uint32_t complement =
      __reduce_max_sync(kAllLanes, sortable(best) == key ? ~static_cast<uint32_t>(best_token) : 0);
  if (lane_index() == 0)
    warp_bests[threadIdx.x / kWarp] = static_cast<unsigned long long>(key) << 32 | complement;
  __syncthreads();
  if (threadIdx.x == 0) {
    unsigned long long block_best = 0;
    for (const unsigned long long warp_best : warp_bests) block_best = max(block_best, warp_best);
    atomicMax(&state.best, block_best);
  }
  if (!arrives_last(&state.arrivals, gridDim.x) || threadIdx.x != 0) return;

  const unsigned long long winner = atomicExch(&state.best, 0);
  int32_t token = draw.given == kNoToken ? static_cast<int32_t>(~winner) : draw.given;
  if (!isfinite(from_sortable(winner >> 32))) token = kNoToken;
  params.tokens[blockIdx.y] = params.host_tokens[blockIdx.y] = token;
  state.largest = state.lowest = 0;
}

}  // namespace

void sample(Launch launch, const SamplerParams& params, std::span<const Draw> draws) {
  const int rows = static_cast<int>(draws.size());
  const dim3 grid(sampler_blocks(params.vocabulary), rows);
  const auto run = [&](auto kernel, const auto& kernel_params) {
    launch_kernel(launch, kernel, grid, kThreads, 0, kernel_params);
    launch.stamp = nullptr;  // the first kernel's stands for all
  };
  const auto any = [&](auto needs) { return std::any_of(draws.begin(), draws.end(), needs); };
  const bool has_odds = any([](const Draw& draw) { return draw.alternatives >= 0; });
  if (has_odds) {
    survey_logits(launch, params, rows);
    launch.stamp = nullptr;
  }
  if (any([](const Draw& draw) { return draw.adjustment_count > 0; })) run(adjust_kernel, params);
  if (any(is_masked)) run(mask_kernel, params);
  if (any([](const Draw& draw) {
        return draw.temperature != 0 && (draw.top_p < 1 || draw.min_p > 0);
      }))
    run(largest_kernel, params);
  for (const Filter filter : {Filter::top_k, Filter::top_p}) {
    if (!any([&](const Draw& draw) { return uses(draw, filter, params.vocabulary); })) continue;
    for (int pass = 0; pass < kPasses; ++pass)
      run(search_kernel, SearchParams{params, filter, pass});
  }
  run(draw_kernel, params);
  if (has_odds) report_odds(launch, params, rows);
}

}  // namespace quern::cuda
