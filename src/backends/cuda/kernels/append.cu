#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kPairs = 8;
constexpr int kHeadsAtOnce = 4;

// The runs of heads that a token has.
QUERN_SHARED int query_runs(const AttentionParams& params) {
  return params.queries != nullptr ? ceil_div(params.heads, kHeadsAtOnce) : 0;
}
QUERN_SHARED int key_runs(const AttentionParams& params) {
  return params.key.values.data != nullptr ? ceil_div(params.kv_heads, kHeadsAtOnce) : 0;
}

// The prompt kernels read whole pages, and a weight of zero would not cancel a stale NaN.
template <int Padded>
QUERN_DEVICE void clear_page_ends(const AttentionParams& params) {
  for (int index = blockIdx.x; index < params.step.counts->spans * params.kv_heads;
       index += gridDim.x) {
    const Span span = params.step.spans[index / params.kv_heads];
    const int last = span.position + span.count - 1;
    const int row = CachedHead(params, index / params.kv_heads, index % params.kv_heads).row(last);
    auto* rest = reinterpret_cast<uint4*>(head_at<Padded>(params.value_cache, row + 1));
    const int chunks = (kPageSize - 1 - last % kPageSize) * Padded / 8;
    for (int chunk = threadIdx.x; chunk < chunks; chunk += kThreads) rest[chunk] = {};
  }
}

// A team of lanes for each token. The grid's second axis counts runs of queries, of keys and of
// values, and then has one more for the ends of pages.
template <int Padded>
__global__ void append_kernel(const __grid_constant__ AttentionParams params, uint64_t* stamp) {
  using Preparer = HeadPreparer<Padded, kPairs>;
  const int key_run = blockIdx.y - query_runs(params);
  const int value_run = key_run - key_runs(params);
  if (key_runs(params) > 0 && value_run == key_runs(params)) {
    await_inputs(stamp);
    return clear_page_ends<Padded>(params);
  }
  const int tokens = params.step.counts->tokens;
  if (blockIdx.x * kThreads / Preparer::kLanes >= tokens) return await_inputs(stamp);
  const int team = (blockIdx.x * kThreads + threadIdx.x) / Preparer::kLanes;
  const int token = min(team, tokens - 1);

  const bool query = key_run < 0;
  const bool value = !query && value_run >= 0;
  const HeadInput& input = query ? params.query : value ? params.value : params.key;
  const int heads = query ? params.heads : params.kv_heads;
  const int first = (query ? blockIdx.y : value ? value_run : key_run) * kHeadsAtOnce;
  const int stride = query ? Padded : kPageSize * Padded;
  Bf16* target = query ? head_at<Padded>(params.queries, int64_t{token} * heads + first)
                       : head_at<Padded>(value ? params.value_cache : params.key_cache,
                                         CachedHead(params, params.step.span_of_row[token], first)
                                             .row(params.step.position(token)));
  Preparer preparer(input, params.head_size);
  const Place place(input.rope, params.step, token);
  await_inputs(stamp);

  typename Preparer::Head loaded[kHeadsAtOnce];
#pragma unroll
  for (int i = 0; i < kHeadsAtOnce; ++i) {
    if (first + i < heads) loaded[i] = preparer.read(int64_t{token} * heads + first + i);
  }
  preparer.turn_to(place);
#pragma unroll
  for (int i = 0; i < kHeadsAtOnce; ++i) {
    if (first + i >= heads) break;
    const auto head = preparer.transform(loaded[i]);
    if (team < tokens) preparer.write(head, target + i * stride);
  }
}

}  // namespace

void append(const Launch& launch, const AttentionParams& params) {
  with_head_size<kLargestHead>(params.head_size, [&](auto padded) {
    const dim3 grid(
        ceil_div(params.token_capacity * HeadPreparer<padded.value, kPairs>::kLanes, kThreads),
        query_runs(params) + 2 * key_runs(params) + (key_runs(params) > 0));
    launch_kernel(launch, append_kernel<padded.value>, grid, kThreads, 0, params);
  });
}

}  // namespace quern::cuda
