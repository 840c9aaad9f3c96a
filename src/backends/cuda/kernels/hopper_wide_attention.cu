// Flash attention on Hopper, for heads of 128, 256 and 512. Registers hold 256 output columns of 64
// queries, so the multiplying warpgroups take different queries of the first two sizes, and
// different columns of the last. Queries wait in shared memory. Each block stays for the whole
// launch, so the next tile's keys arrive while this one's outputs are written.
#include <algorithm>

#include "backends/cuda/kernels/cache_maps.cuh"

namespace quern::cuda {
namespace {

// A stage is two pages of keys or values by two boxes of columns, with the pages adjacent.
constexpr int kKeys = 2 * kPageSize;
constexpr int kStageColumns = 2 * kBoxColumns;
constexpr int kStageBytes = 4 * kBoxBytes;
constexpr int kStages = 5;

template <int Padded>
struct Shape {
  static constexpr int kOutputColumns = std::min(Padded, 256);
  // With the smallest heads, a softmax is as long as its products, and a third warpgroup fits.
  static constexpr int kGroups = Padded == kStageColumns ? 3 : 2;
  static constexpr int kConsumerWarps = 4 * kGroups;
  static constexpr int kThreads = (kGroups + 1) * kWarpgroup;
  static constexpr int kQueries = 64 * kGroups * kOutputColumns / Padded;
  static constexpr int kQueryBytes = kQueries * Padded * 2;
  static constexpr int kBarrierOffset = kQueryBytes + kStages * kStageBytes;
};

struct KernelParams : CacheMaps {
  CUtensorMap step_values;  // with `values_in_place`
};

// Moves to a block's next tile. When all tiles are equally long, those of one head run together,
// so that its keys come from memory just once.
template <int Queries>
QUERN_DEVICE bool seek(QueryTile& tile, const AttentionParams& params, int index) {
  const StepCounts& counts = *params.step.counts;
  if (counts.spans == 1 && params.window.ahead == Window::kUnbounded) {
    const int tiles = ceil_div(counts.tokens * (params.heads / params.kv_heads), Queries);
    if (index < tiles * params.kv_heads) index = index % tiles * params.kv_heads + index / tiles;
  }
  return tile.seek<Queries>(index);
}

// The whole warp looks for tiles, and its first lane asks for their keys.
template <int Padded>
QUERN_DEVICE void produce(const KernelParams& params, StageBarriers& barriers, uint32_t stages) {
  using S = Shape<Padded>;
  constexpr int kParts = Padded / kStageColumns;
  StageBarriers::Cursor at;
  QueryTile tile(params.attention);
  for (int index = blockIdx.x; seek<S::kQueries>(tile, params.attention, index);
       index += gridDim.x) {
    // The queries are wanted a little later, by warps that have nothing else to do meanwhile.
    for (int line = lane_index(); line < S::kQueryBytes / kBoxRowBytes; line += kWarp) {
      constexpr int kLines = Padded / kBoxColumns;
      prefetch_line(
          head_at<Padded>(params.attention.query.values.data, tile.head_index(line / kLines)) +
          line % kLines * kBoxColumns);
    }
    if (lane_index() != 0) continue;
    const CachedHead cached = tile.cached_head();
    const int last_page = tile.last_key(S::kQueries) / kPageSize * kPageSize;
    for (int position = first_page_position(tile); position <= last_page; position += kKeys) {
      // Past the end, the last page comes twice; the mask hides the second.
      const int pages[2] = {position, min(position + kPageSize, last_page)};
      const int rows[2] = {cached.row(pages[0]), cached.row(pages[1])};
#pragma unroll 1
      for (int part = 0; part < 2 * kParts; ++part, at.advance(kStages)) {
        barriers.await_free(at);
        const uint32_t barrier = barriers.expect(at.stage, kStageBytes);
#pragma unroll
        for (int box = 0; box < 4; ++box) {
          const uint32_t target = stages + at.stage * kStageBytes + box * kBoxBytes;
          const int byte = (part % kParts * 2 + box / 2) * kBoxRowBytes;
          if (part >= kParts &&
              value_stays_in_place(params.attention, tile.span(), pages[box % 2])) {
            copy_box(target, params.step_values, tile.span().first_row + pages[box % 2],
                     tile.kv_head() * Padded * 2 + byte, barrier);
          } else {
            copy_box(target, part < kParts ? params.keys : params.values, rows[box % 2], byte,
                     barrier);
          }
        }
      }
    }
  }
}

template <int Padded>
class Consumer {
  using S = Shape<Padded>;

 public:
  QUERN_DEVICE Consumer(const AttentionParams& params, StageBarriers& barriers, uint8_t* shared,
                        int warp)
      : params_(params), barriers_(barriers), shared_(shared), warp_(warp), tile_(params) {}

  QUERN_DEVICE void run() {
    for (int index = blockIdx.x; seek<S::kQueries>(tile_, params_, index); index += gridDim.x) {
      prepare_queries();
      const int first_query = 16 * warp_ % S::kQueries;
      OnlineSoftmax softmax(params_, tile_, first_query);
      float outputs[S::kOutputColumns / 8][4] = {};
      const int last_key = tile_.last_key(S::kQueries);
      const int first_key = first_page_position(tile_);
      // With the second of two warpgroups one product behind, each one's softmax overlaps the
      // other's products. Three drift apart by themselves.
      constexpr bool kTwo = S::kGroups == 2;
      if (kTwo && group() == 1) synchronize(kHeadStart, 2 * kWarpgroup);
#pragma unroll 1
      for (int position = first_key; position <= last_key; position += kKeys) {
        float scores[kKeys / 8][4];
        score(scores);
        if (kTwo && group() == 0 && position == first_key) arrive(kHeadStart, 2 * kWarpgroup);
        uint32_t weights[kKeys / 16][4];
        softmax.weigh</*Lazy=*/true>(scores, position, weights, outputs);
        weigh_values(weights, outputs);
      }
      softmax.finish(params_, tile_, first_query, outputs,
                     kShared ? group() * S::kOutputColumns : 0);
    }
  }

 private:
  static constexpr int kHeadStart = 3;  // a barrier
  static constexpr bool kShared =
      Padded > S::kOutputColumns;  // both warpgroups have the same queries

  QUERN_DEVICE int group() const { return warp_ / 4; }
  QUERN_DEVICE uint64_t stage() const {
    return tile_descriptor(shared_address(shared_) + S::kQueryBytes + at_.stage * kStageBytes);
  }
  QUERN_DEVICE void meet() const {
    synchronize(kShared ? 1 : 1 + group(), kShared ? 2 * kWarpgroup : kWarpgroup);
  }

  // Queries are [64 queries][64 columns] boxes, as the copy engine would have left them.
  QUERN_DEVICE void prepare_queries() const {
    using Preparer = HeadPreparer<Padded, 8>;
    constexpr int kTurns = S::kQueries / S::kConsumerWarps / (kWarp / Preparer::kLanes);
    const int first = (warp_ * kWarp + lane_index()) / Preparer::kLanes * kTurns;
    const auto slot = [&](unsigned query, unsigned column) {
      return shared_ + (query / 64 * Padded + column) / kBoxColumns * kBoxBytes +
             swizzled(query % 64, column % kBoxColumns / 8, kBoxRowBytes);
    };
    const int column = lane_index() % Preparer::kLanes * 8;
    meet();
#pragma unroll 2
    for (int query = first; query < first + kTurns; ++query) {
      const Bf16* head = head_at<Padded>(params_.query.values.data, tile_.head_index(query));
      for (int at = column; at < Padded; at += Padded / 2)
        copy_async(shared_address(slot(query, at)), head + at);
    }
    commit_copies();
    Preparer preparer(params_.query, Padded);
    await_copies<0>();
#pragma unroll 2
    for (int query = first; query < first + kTurns; ++query) {
      auto* low = reinterpret_cast<typename Preparer::Run*>(slot(query, column));
      auto* high = reinterpret_cast<typename Preparer::Run*>(slot(query, column + Padded / 2));
      preparer.turn_to(
          Place(params_.query.rope, params_.step, tile_.row(query), tile_.position(query)));
      const auto head = preparer.transform({*low, *high});
      *low = head.halves[0];
      *high = head.halves[1];
    }
    publish_to_async_units();
    meet();
  }

  // Releases each stage as soon as the next one's products are under way.
  template <int Stages, typename Multiply>
  QUERN_DEVICE void for_each_stage(Multiply multiply) {
    int previous = 0;
#pragma unroll
    for (int part = 0; part < Stages; ++part) {
      barriers_.await_filled(at_);
      wgmma_begin();
      multiply(part, stage());
      wgmma_commit();
      if (part > 0) {
        wgmma_await<1>();
        barriers_.release_as_warp(previous);
      }
      previous = at_.stage;
      at_.advance(kStages);
    }
    wgmma_await<0>();
    barriers_.release_as_warp(previous);
  }

  QUERN_DEVICE void score(float (&scores)[kKeys / 8][4]) {
    const uint64_t queries = tile_descriptor(shared_address(shared_) +
                                             (kShared ? 0 : group() * S::kQueryBytes / S::kGroups));
    for_each_stage<Padded / kStageColumns>([&](int part, uint64_t keys) {
#pragma unroll
      for (int step = 0; step < kStageColumns / 16; ++step) {
        wgmma(scores, advanced(queries, (2 * part + step / 4) * kBoxBytes + step % 4 * 32),
              advanced(keys, step / 4 * 2 * kBoxBytes + step % 4 * 32), part + step > 0);
      }
    });
    pin(scores);
  }

  QUERN_DEVICE void weigh_values(uint32_t (&weights)[kKeys / 16][4],
                                 float (&outputs)[S::kOutputColumns / 8][4]) {
    pin(weights);
    pin(outputs);
    if (kShared && group() == 1) pass_values();
    for_each_stage<S::kOutputColumns / kStageColumns>([&](int part, uint64_t values) {
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        wgmma<true>(reinterpret_cast<float (&)[16][4]>(outputs[16 * part]), weights[step],
                    advanced(with_boxes_apart(values, 2 * kBoxBytes), step * 16 * kBoxRowBytes));
      }
    });
    pin(outputs);
    if (kShared && group() == 0) pass_values();
  }

  // The other warpgroup's columns.
  QUERN_DEVICE void pass_values() {
#pragma unroll
    for (int part = 0; part < S::kOutputColumns / kStageColumns; ++part, at_.advance(kStages)) {
      barriers_.await_filled(at_);
      barriers_.release_as_warp(at_.stage);
    }
  }

  const AttentionParams& params_;
  StageBarriers& barriers_;
  uint8_t* shared_;
  int warp_;
  QueryTile tile_;
  StageBarriers::Cursor at_;
};

template <int Padded>
__global__ __launch_bounds__(Shape<Padded>::kThreads, 1) void hopper_wide_attention_kernel(
    const __grid_constant__ KernelParams params, uint64_t* stamp) {
  using S = Shape<Padded>;
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  auto& barriers = *reinterpret_cast<StageBarriers*>(shared + S::kBarrierOffset);
  barriers.initialize(S::kConsumerWarps);
  if (threadIdx.x < 2) prefetch_map(threadIdx.x == 0 ? params.keys : params.values);
  await_inputs(stamp);
  const int warp = warp_index();
  if (warp >= S::kConsumerWarps) {
    give_up_registers<S::kGroups == 2 ? 40 : 32>();
    if (warp == S::kConsumerWarps)
      produce<Padded>(params, barriers, shared_address(shared) + S::kQueryBytes);
  } else {
    take_registers<S::kGroups == 2 ? 232 : 160>();
    Consumer<Padded>(params.attention, barriers, shared, warp).run();
  }
}

}  // namespace

void hopper_wide_attention(const Launch& launch, const AttentionParams& params) {
  KernelParams full{cache_maps(params)};
  if (params.values_in_place) {
    full.step_values =
        tensor_map({params.value.values.data, params.token_capacity,
                    params.kv_heads * params.head_size * 2, kPageSize, kBoxRowBytes, true});
  }
  with_head_size<kLargestHead, kStageColumns>(params.head_size, [&](auto padded) {
    using S = Shape<padded.value>;
    const int tiles = QueryTile::most(params, S::kQueries);
    launch_kernel(launch, hopper_wide_attention_kernel<padded.value>,
                  std::min(tiles, launch.device.multiprocessors), S::kThreads,
                  S::kBarrierOffset + sizeof(StageBarriers), full);
  });
}

}  // namespace quern::cuda
