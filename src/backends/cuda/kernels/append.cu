#include <algorithm>

#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kPairs = 8;
constexpr int kHeadsAtOnce = 2;

// The runs of heads that a token has.
QUERN_SHARED int query_runs(const AttentionParams& params) {
  return params.queries != nullptr ? ceil_div(params.heads, kHeadsAtOnce) : 0;
}
QUERN_SHARED int key_runs(const AttentionParams& params) {
  return params.key.values.data != nullptr ? ceil_div(params.kv_heads, kHeadsAtOnce) : 0;
}

// The prompt kernels read whole pages, and a weight of zero would not cancel a stale NaN.
template <int Padded, bool Q8>
QUERN_DEVICE void clear_page_ends(const AttentionParams& params) {
  for (int index = blockIdx.x; index < params.step.counts->spans * params.kv_heads;
       index += gridDim.x) {
    const Span span = params.step.spans[index / params.kv_heads];
    const int last = span.position + span.count - 1;
    const int row = CachedHead(params, index / params.kv_heads, index % params.kv_heads).row(last);
    const int rest = kPageSize - 1 - last % kPageSize;
    if constexpr (Q8) {
      const Q8Rows<Padded> values(params.value_cache, row);
      for (int column = 0; column < Padded && threadIdx.x < rest; column += kQ8Group)
        *values.scale(1 + threadIdx.x, column) = 0;
    } else {
      auto* chunks = reinterpret_cast<uint4*>(head_at<Padded>(params.value_cache, row + 1));
      for (int chunk = threadIdx.x; chunk < rest * Padded / 8; chunk += kThreads)
        chunks[chunk] = {};
    }
  }
}

// A team's run of one token's heads, from the step's rows to their place.
template <int Padded>
class HeadRun {
 public:
  using Preparer = HeadPreparer<Padded, kPairs>;

  QUERN_DEVICE HeadRun(const HeadInput& input, int head_size, int token, int heads, int first)
      : input_(input), head_size_(head_size), count_(heads - first) {
#pragma unroll
    for (int i = 0; i < kHeadsAtOnce; ++i) {
      if (i < count_)
        heads_[i] = Preparer::read(input, head_size, int64_t{token} * heads + first + i);
    }
  }

  /// A null target takes part in the warp's sums, and writes nothing.
  QUERN_DEVICE void write(const Step& step, int token, int position, Bf16* target, int stride) {
    if (input_.norm.gain != nullptr || input_.rope.frequencies != nullptr) {
      Preparer preparer(input_, head_size_);
      preparer.turn_to(Place(input_.rope, step, token, position));
#pragma unroll
      for (int i = 0; i < kHeadsAtOnce; ++i) {
        if (i < count_) heads_[i] = preparer.transform(heads_[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kHeadsAtOnce; ++i) {
      if (i < count_ && target != nullptr)
        Preparer::write(heads_[i], head_size_, target + i * stride);
    }
  }

  /// To an 8-bit cache, by way of shared memory, where the columns of a group come together.
  QUERN_DEVICE void write_q8(const Step& step, int token, int position, void* cache, int row,
                             bool wanted) {
    __shared__ __align__(16) Bf16 staged[kThreads / Preparer::kLanes][kHeadsAtOnce][Padded];
    auto& heads = staged[threadIdx.x / Preparer::kLanes];
    write(step, token, position, heads[0], Padded);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kHeadsAtOnce; ++i) {
      if (i < count_)
        Q8Rows<Padded>(cache, row + i * kPageSize).template store<2 * kPairs>(heads[i], wanted);
    }
    __syncwarp();
  }

 private:
  const HeadInput& input_;
  int head_size_;
  int count_;
  typename Preparer::Head heads_[kHeadsAtOnce];
};

// A team of lanes for each token. The grid's second axis counts runs of queries, then of keys with
// their values, and then has one more for the ends of pages.
template <int Padded, bool Q8>
__global__ __launch_bounds__(kThreads,
                             5) void append_kernel(const __grid_constant__ AttentionParams params,
                                                   uint64_t* stamp) {
  constexpr int kLanes = HeadRun<Padded>::Preparer::kLanes;
  const Step& step = params.step;
  const int tokens = step.counts->tokens;
  const int key_run = blockIdx.y - query_runs(params);
  const int first_team = blockIdx.x * kThreads / kLanes;
  await_inputs(stamp);
  if (key_run == key_runs(params)) return clear_page_ends<Padded, Q8>(params);
  if (first_team >= tokens) return;
  // From the last token down: the kernel before has just written those, so they are still in L2.
  const int team = first_team + threadIdx.x / kLanes;
  const int token = max(tokens - 1 - team, 0);
  const auto target = [&](void* heads, int64_t row) {
    return team < tokens ? head_at<Padded>(heads, row) : nullptr;
  };

  if (key_run < 0) {
    const int first = blockIdx.y * kHeadsAtOnce;
    HeadRun<Padded> queries(params.query, params.head_size, token, params.heads, first);
    return queries.write(step, token, step.position(token),
                         target(params.queries, int64_t{token} * params.heads + first), Padded);
  }
  const int first = key_run * kHeadsAtOnce;
  HeadRun<Padded> keys(params.key, params.head_size, token, params.kv_heads, first);
  const int position = step.position(token);
  const bool stays = value_stays_in_place(params, step.spans[step.span_of_row[token]], position);
  HeadRun<Padded> values(params.value, params.head_size, token, stays ? 0 : params.kv_heads, first);
  const int row = CachedHead(params, step.span_of_row[token], first).row(position);
  if constexpr (Q8) {
    keys.write_q8(step, token, position, params.key_cache, row, team < tokens);
    values.write_q8(step, token, position, params.value_cache, row, team < tokens);
  } else {
    keys.write(step, token, position, target(params.key_cache, row), kPageSize * Padded);
    values.write(step, token, position, target(params.value_cache, row), kPageSize * Padded);
  }
}

}  // namespace

void append(const Launch& launch, const AttentionParams& params) {
  with_cache_layout(params, [&](auto padded, auto q8) {
    const int for_tokens =
        ceil_div(params.token_capacity * HeadPreparer<padded.value, kPairs>::kLanes, kThreads);
    const int for_page_ends =
        std::min(params.step.span_capacity * params.kv_heads, launch.device.multiprocessors);
    const dim3 grid(std::max(for_tokens, for_page_ends),
                    query_runs(params) + key_runs(params) + (key_runs(params) > 0));
    launch_kernel(launch, append_kernel<padded.value, q8.value>, grid, kThreads, 0, params);
  });
}

}  // namespace quern::cuda
