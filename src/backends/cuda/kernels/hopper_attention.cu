// Flash attention on Hopper, for heads up to 128. One warpgroup feeds the copy engine, and three or
// four each take 64 queries. They drift apart, so that one's softmax overlaps the others' products.
#include "backends/cuda/kernels/cache_maps.cuh"

namespace quern::cuda {
namespace {

constexpr int kUsualQueries = 192;
constexpr int kMostQueries = 256;
constexpr int kStages = 4;
// A stage has two boxes of keys and two of values: two pages of a head of 64, or both halves of one
// page of a head of 128.
constexpr int kStageBytes = 4 * kBoxBytes;
template <int Padded>
constexpr int kKeys = 2 * kPageSize * kBoxColumns / Padded;

constexpr int threads_for(int queries) {
  return queries / 16 * kWarp + kWarpgroup;
}

template <int Padded, int Queries>
QUERN_DEVICE void produce(const CacheMaps& params, const QueryTile& tile, StageBarriers& barriers,
                          uint32_t shared) {
  const CachedHead cached = tile.cached_head();
  const int last_page = tile.last_key(Queries) / kPageSize * kPageSize;
  StageBarriers::Cursor at;
  for (int position = first_page_position(tile); position <= last_page;
       position += kKeys<Padded>, at.advance(kStages)) {
    // Past the end, the last page comes twice; the mask hides the second.
    const int rows[2] = {cached.row(position),
                         cached.row(min(position + kKeys<Padded> - kPageSize, last_page))};
    barriers.await_free(at);
    const uint32_t barrier = barriers.expect(at.stage, kStageBytes);
#pragma unroll
    for (int box = 0; box < 4; ++box) {
      const int byte = Padded == kBoxColumns ? 0 : box % 2 * kBoxRowBytes;
      copy_box(shared + at.stage * kStageBytes + box * kBoxBytes,
               box < 2 ? params.keys : params.values, rows[box % 2], byte, barrier);
    }
  }
}

template <int Padded, int Queries>
QUERN_DEVICE void consume(const AttentionParams& params, const QueryTile& tile,
                          StageBarriers& barriers, uint32_t shared, int warp) {
  constexpr int kHalves = Padded / kBoxColumns;
  uint32_t queries[Padded / 16][4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto* pairs = reinterpret_cast<const uint32_t*>(
        head_at<Padded>(params.queries, tile.head_index(16 * warp + 8 * half + fragment_row())));
#pragma unroll
    for (int i = 0; i < Padded / 8; ++i)
      queries[i / 2][i % 2 * 2 + half] = pairs[4 * i + fragment_pair()];
  }

  OnlineSoftmax softmax(params, tile, 16 * warp);
  float outputs[Padded / 8][4] = {};
  const int last_key = tile.last_key(Queries);
  StageBarriers::Cursor at;
  // A fourth warpgroup leaves registers for the scores of one page at a time.
  constexpr int kAtOnce = Queries == kMostQueries ? kPageSize : kKeys<Padded>;
  for (int position = first_page_position(tile); position <= last_key;
       position += kKeys<Padded>, at.advance(kStages)) {
    barriers.await_filled(at);
#pragma unroll
    for (int first = 0; first < kKeys<Padded>; first += kAtOnce) {
      const uint64_t keys = tile_descriptor(shared + at.stage * kStageBytes + first * kBoxRowBytes);
      const uint64_t values = advanced(keys, 2 * kBoxBytes);
      float scores[kAtOnce / 8][4];
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < Padded / 16; ++step)
        wgmma(scores, queries[step], advanced(keys, step / 4 * kBoxBytes + step % 4 * 32),
              step > 0);
      wgmma_commit();
      wgmma_await<0>();
      pin(scores);

      uint32_t weights[kAtOnce / 16][4];
      softmax.weigh(scores, position + first, weights, outputs);
      pin(weights);
      pin(outputs);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kAtOnce / 16; ++step) {
#pragma unroll
        for (int half = 0; half < kHalves; ++half) {
          wgmma<true>(reinterpret_cast<float (&)[8][4]>(outputs[8 * half]), weights[step],
                      advanced(values, half * kBoxBytes + step * 16 * kBoxRowBytes));
        }
      }
      wgmma_commit();
      wgmma_await<0>();
      pin(outputs);
    }
    barriers.release_as_warp(at.stage);
  }
  softmax.finish(params, tile, 16 * warp, outputs, 0);
}

template <int Padded, int Queries>
__global__ __launch_bounds__(threads_for(Queries), 1) void hopper_attention_kernel(
    const __grid_constant__ CacheMaps params, uint64_t* stamp) {
  constexpr int kConsumerWarps = Queries / 16;
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  auto& barriers = *reinterpret_cast<StageBarriers*>(shared + kStages * kStageBytes);
  QueryTile tile(params.attention);
  const bool present = tile.seek<Queries>(blockIdx.x);
  // A sequence that only decodes has few queries.
  const int busy_warps = present ? ceil_div(tile.count(), 64) * 4 : kConsumerWarps;
  barriers.initialize(busy_warps);
  await_inputs(stamp);
  if (!present) return;
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    give_up_registers<32>();
    if (threadIdx.x == kConsumerWarps * kWarp)
      produce<Padded, Queries>(params, tile, barriers, shared_address(shared));
  } else {
    take_registers<Queries == kMostQueries ? 112 : 160>();
    if (warp < busy_warps)
      consume<Padded, Queries>(params.attention, tile, barriers, shared_address(shared), warp);
  }
}

template <int Padded, int Queries>
void launch_tiles(const Launch& launch, const AttentionParams& params) {
  launch_kernel(launch, hopper_attention_kernel<Padded, Queries>, QueryTile::most(params, Queries),
                threads_for(Queries), kStages * kStageBytes + sizeof(StageBarriers),
                cache_maps(params));
}

}  // namespace

void hopper_attention(const Launch& launch, const AttentionParams& params) {
  if (params.head_size > kBoxColumns)
    return launch_tiles<kLargestNarrowHead, kUsualQueries>(launch, params);
  // Larger tiles pay when they save a second wave of blocks, as for the patches of one picture.
  const auto fits_one_wave = [&](int queries) {
    return QueryTile::most(params, queries) <= launch.device.multiprocessors;
  };
  // They also weigh a page at a time, so a query's result does not depend on where its tile starts.
  if (launch.device.batch_invariant ||
      (fits_one_wave(kMostQueries) && !fits_one_wave(kUsualQueries)))
    return launch_tiles<kBoxColumns, kMostQueries>(launch, params);
  launch_tiles<kBoxColumns, kUsualQueries>(launch, params);
}

}  // namespace quern::cuda
