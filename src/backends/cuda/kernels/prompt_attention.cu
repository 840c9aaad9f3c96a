// Flash attention for every GPU. Values load while scores are computed, and the next keys while
// values are weighed.
#include "backends/cuda/kernels/query_tile.cuh"

namespace quern::cuda {
namespace {

template <int Padded>
struct Shape {
  static constexpr int kWarps = Padded <= 128 ? 8 : 4;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kQueries = 16 * kWarps;
  static constexpr int kKeys = Padded <= 128 ? 64 : 8192 / Padded;
  // Registers hold 256 output columns, so two blocks share a head of 512.
  static constexpr int kColumns = Padded < 256 ? Padded : 256;
  static constexpr int kHeadBytes = Padded * 2;
  static constexpr int kSharedBytes = (kQueries + kKeys) * kHeadBytes + kKeys * kColumns * 2;
};

// Has the block copy `Rows` rows, each from `source(row)`, to a swizzled tile.
template <int Rows, int Columns, int Threads, typename Source>
QUERN_DEVICE void copy_tile(uint32_t tile, Source source) {
  constexpr int kChunks = Columns / 8;
#pragma unroll 4
  for (int index = threadIdx.x; index < Rows * kChunks; index += Threads) {
    const int row = index / kChunks;
    const int chunk = index % kChunks;
    copy_async(tile + swizzled(row, chunk, Columns * 2), source(row) + chunk * 8);
  }
  commit_copies();
}

// Brings `Columns` of a tile of keys or values to shared memory. The tile must be free from
// `request` on, and is whole once every thread has passed `finish`.
template <int Padded, int Columns>
struct Bf16Fetch {
  using S = Shape<Padded>;
  uint32_t tile;

  QUERN_DEVICE void request(void* cache, int row, int first_column) const {
    const Bf16* first = head_at<Padded>(cache, row) + first_column;
    copy_tile<S::kKeys, Columns, S::kThreads>(tile, [&](int key) { return first + key * Padded; });
  }
  QUERN_DEVICE void finish() const { await_copies<0>(); }
};

// The codes wait in registers, in runs of 16, and become bf16 as they are stored.
template <int Padded, int Columns>
struct Q8Fetch {
  using S = Shape<Padded>;
  static constexpr int kRowRuns = Columns / 16;
  static constexpr int kRuns = S::kKeys * kRowRuns / S::kThreads;  // of a thread
  uint32_t tile;
  uint4 codes[kRuns];
  uint32_t scales[kRuns];

  QUERN_DEVICE static int key(int run) { return (run * S::kThreads + threadIdx.x) / kRowRuns; }
  QUERN_DEVICE static int column() { return threadIdx.x % kRowRuns * 16; }

  QUERN_DEVICE void request(void* cache, int row, int first_column) {
    const Q8Rows<Padded> rows(cache, row);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      codes[run] = __ldcg(reinterpret_cast<uint4*>(rows.codes(key(run), first_column + column())));
      scales[run] = __ldcg(rows.scale(key(run), first_column + column()));
    }
  }

  QUERN_DEVICE void finish() const {
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      const uint4& run = codes[i / 2];
      uint32_t chunk[4];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair)
        chunk[pair] = from_q8({run.x, run.y, run.z, run.w}, i % 2 * 4 + pair, scales[i / 2]);
      store_shared(tile + swizzled(key(i / 2), column() / 8 + i % 2, Columns * 2), chunk);
    }
    await_copies<0>();  // the queries
  }
};

template <int Padded, int Columns, bool Q8>
using Fetch = std::conditional_t<Q8, Q8Fetch<Padded, Columns>, Bf16Fetch<Padded, Columns>>;

template <int Padded, bool Q8>
__global__ __launch_bounds__(
    Shape<Padded>::kThreads,
    Padded == 64 ? 2
                 : 0) void prompt_attention_kernel(const __grid_constant__ AttentionParams params,
                                                   uint64_t* stamp) {
  using S = Shape<Padded>;
  extern __shared__ __align__(128) uint8_t shared[];
  const uint32_t queries = shared_address(shared);
  const uint32_t keys = queries + S::kQueries * S::kHeadBytes;
  const uint32_t values = keys + S::kKeys * S::kHeadBytes;
  QueryTile tile(params);
  const bool present = tile.seek<S::kQueries>(blockIdx.x);
  await_inputs(stamp);
  if (!present) return;

  const int lane = lane_index();
  const int first_query = 16 * warp_index();
  const int first_column = blockIdx.y * S::kColumns;
  const int last_key = tile.last_key(S::kQueries);
  const CachedHead cached = tile.cached_head();
  Fetch<Padded, Padded, Q8> key_fetch{keys};
  Fetch<Padded, S::kColumns, Q8> value_fetch{values};

  int position = tile.first_key(0) / S::kKeys * S::kKeys;
  copy_tile<S::kQueries, Padded, S::kThreads>(
      queries, [&](int query) { return head_at<Padded>(params.queries, tile.head_index(query)); });
  key_fetch.request(params.key_cache, cached.row(position), 0);
  OnlineSoftmax softmax(params, tile, first_query);
  float outputs[S::kColumns / 8][4] = {};
  for (; position <= last_key; position += S::kKeys) {
    key_fetch.finish();
    __syncthreads();
    value_fetch.request(params.value_cache, cached.row(position), first_column);
    float scores[S::kKeys / 8][4] = {};
#pragma unroll 4
    for (int chunk = 0; chunk < Padded / 8; chunk += 2) {
      uint32_t query[4];
      load_matrices(query,
                    queries + swizzled(first_query + lane % 16, chunk + lane / 16, S::kHeadBytes));
#pragma unroll
      for (int block = 0; block < S::kKeys / 8; block += 2) {
        uint32_t key[4];
        load_matrices(key, keys + swizzled((block + lane / 16) * 8 + lane % 8, chunk + lane / 8 % 2,
                                           S::kHeadBytes));
        mma(scores[block], query, key[0], key[1]);
        mma(scores[block + 1], query, key[2], key[3]);
      }
    }

    value_fetch.finish();
    __syncthreads();
    if (position + S::kKeys <= last_key)
      key_fetch.request(params.key_cache, cached.row(position + S::kKeys), 0);
    uint32_t weights[S::kKeys / 16][4];
    softmax.weigh(scores, position, weights, outputs);
#pragma unroll
    for (int step = 0; step < S::kKeys / 16; ++step) {
#pragma unroll
      for (int block = 0; block < S::kColumns / 8; block += 2) {
        uint32_t value[4];
        load_matrices_transposed(
            value, values + swizzled(step * 16 + lane % 16, block + lane / 16, S::kColumns * 2));
        mma(outputs[block], weights[step], value[0], value[1]);
        mma(outputs[block + 1], weights[step], value[2], value[3]);
      }
    }
  }
  softmax.finish(params, tile, first_query, outputs, first_column);
}

}  // namespace

void prompt_attention(const Launch& launch, const AttentionParams& params) {
  with_cache_layout(params, [&](auto padded, auto q8) {
    using S = Shape<padded.value>;
    const dim3 grid(QueryTile::most(params, S::kQueries), padded.value / S::kColumns);
    launch_kernel(launch, prompt_attention_kernel<padded.value, q8.value>, grid, S::kThreads,
                  S::kSharedBytes, params);
  });
}

}  // namespace quern::cuda
