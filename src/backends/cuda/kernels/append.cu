#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {
namespace {

constexpr int kWarps = 4;

// Has the block's warps prepare all `heads` of its row, and write head h to `target(h)`.
template <int Padded, typename Target>
QUERN_DEVICE void prepare_heads(const HeadInput& input, int heads, int head_size, int position,
                                Target target) {
  constexpr int kAtOnce = kLargestHead / Padded;
  const HeadPreparer<Padded> preparer(input, head_size, position);
  for (int first = warp_index(); first < heads; first += kAtOnce * kWarps) {
    typename HeadPreparer<Padded>::Head loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kWarps < heads)
        loaded[i] = preparer.read(int64_t{blockIdx.x} * heads + first + i * kWarps);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kWarps < heads) preparer.write(loaded[i], target(first + i * kWarps));
    }
  }
}

// A block for each row.
template <int Padded>
__global__ void append_kernel(const __grid_constant__ AttentionParams params, uint64_t* stamp) {
  const int row = blockIdx.x;
  if (row >= params.step.counts->tokens) return await_inputs(stamp);
  const int span_index = params.step.span_of_row[row];
  const Span span = params.step.spans[span_index];
  const int position = params.step.position(row);
  const int first_head = CachedHead(params, span_index, 0).row(position);
  const auto cached = [&](void* cache, int head) {
    return head_at<Padded>(cache, first_head + head * kPageSize);
  };
  await_inputs(stamp);

  prepare_heads<Padded>(params.query, params.heads, params.head_size, position, [&](int head) {
    return head_at<Padded>(params.queries, int64_t{row} * params.heads + head);
  });
  prepare_heads<Padded>(params.key, params.kv_heads, params.head_size, position,
                        [&](int head) { return cached(params.key_cache, head); });
  prepare_heads<Padded>(params.value, params.kv_heads, params.head_size, position,
                        [&](int head) { return cached(params.value_cache, head); });

  // The prompt kernels read whole pages, and a weight of zero would not cancel a stale NaN.
  if (row != span.first_row + span.count - 1) return;
  const int chunks = (kPageSize - 1 - position % kPageSize) * Padded / 8;
  for (int head = 0; head < params.kv_heads; ++head) {
    auto* rest = reinterpret_cast<uint4*>(cached(params.value_cache, head) + Padded);
    for (int chunk = threadIdx.x; chunk < chunks; chunk += kWarps * kWarp) rest[chunk] = {};
  }
}

}  // namespace

void append(const Launch& launch, const AttentionParams& params) {
  with_head_size<kLargestHead>(params.head_size, [&](auto padded) {
    launch_kernel(launch, append_kernel<padded.value>, params.row_capacity, kWarps * kWarp, 0,
                  params);
  });
}

}  // namespace quern::cuda
