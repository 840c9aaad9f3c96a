// Attention for one token at a time.
//
// A block takes up to eight query heads that share a cached head, and a run of the old keys. Its
// warps take turns at 16 keys, which go from global memory straight into tensor-core fragments: a
// dot product does not care in which order its columns come. Keys are the 16-row operand and heads
// the 8-column one. Old keys are final, so they load while the kernel before still runs; the new
// key and the sink join as two more parts when the warps' softmaxes are merged. A warp holds at
// most 128 columns, and teams share larger heads: with more registers, a block could not start
// until the kernel before had left its multiprocessor.
#include <algorithm>

#include "backends/cuda/kernels/decode_turns.cuh"

namespace quern::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kHeads = kWarps;  // in a block; a warp prepares and merges one
constexpr int kMostSplits = kWarp;

template <int Padded>
struct Shape {
  static constexpr int kColumns = Padded < 128 ? Padded : 128;  // of a warp
  static constexpr int kTeamWarps = Padded / kColumns;
  static constexpr int kTeams = kWarps / kTeamWarps;
  static constexpr int kRound = kTeams * kTurn;
  // Fewer are done before a merge across blocks would be. A team's turns take longer.
  static constexpr int kFewestSplitKeys = (kTeamWarps > 1 ? 1 : 4) * kRound;
  static constexpr int kSplitsAtOnce = kMostSplits / 2 / kTeamWarps;
};

/// A softmax over some of the keys, for one head.
template <int Padded>
struct alignas(8) Part {
  float largest;
  float total;
  float sums[Padded];
};

template <int Padded>
struct Shared {
  alignas(16) Bf16 queries[kHeads][Padded];
  Bf16 new_key[Padded];
  Bf16 new_value[Padded];
  Part<Padded> parts[kHeads][Shape<Padded>::kTeams];
  float4 partial_scores[2][kWarps][kWarp];  // turns alternate between the two
};

// One warp's keys: positions `first` to `end`, in turns that start at multiples of 16.
template <int Padded, bool Q8>
class KeyStream {
 public:
  QUERN_DEVICE KeyStream(const AttentionParams& params, const CachedHead& cached, int first,
                         int end)
      : params_(params),
        cached_(cached),
        warp_(warp_index()),
        range_{first, end, warp_ % S::kTeamWarps * S::kColumns},
        position_((first / kTurn + team()) * kTurn) {
    if (position_ >= end) return;
    const int row = cached.row(position_);
    turn_.load_keys(params.key_cache, row, position_, range_);
    turn_.load_values(params.value_cache, row, position_, range_);
    prefetch(position_ + kRound);
  }

  QUERN_DEVICE void attend(Shared<Padded>& shared) {
    for (; position_ < range_.end; position_ += kRound) {
      const int next = position_ + kRound;
      const int next_row = next < range_.end ? cached_.row(next) : 0;
      float scores[4] = {};  // keys fragment_row() and 8 further, each by two heads
      score(shared, scores);
      turn_.load_keys(params_.key_cache, next_row, next, range_);
      if constexpr (S::kTeamWarps > 1) sum_over_team(shared, scores);
      weigh(scores);
      turn_.load_values(params_.value_cache, next_row, next, range_);
      prefetch(next + kRound);
    }
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      Part<Padded>& part = shared.parts[2 * fragment_pair() + head][team()];
      for (int distance = 4; distance < kWarp; distance *= 2)
        total_[head] += __shfl_xor_sync(kAllLanes, total_[head], distance);
      if (fragment_row() == 0 && range_.first_column == 0) {
        part.largest = largest_[head];
        part.total = total_[head];
      }
#pragma unroll
      for (int i = 0; i < kSlabs * 4; ++i) {
        *reinterpret_cast<float2*>(part.sums + range_.first_column + i / 4 * 64 +
                                   8 * fragment_row() +
                                   i % 4 * 2) = {sums_[i][head], sums_[i][2 + head]};
      }
    }
  }

 private:
  using S = Shape<Padded>;
  using Turn = std::conditional_t<Q8, Q8Turn<Padded, S::kColumns>, Bf16Turn<Padded, S::kColumns>>;
  static constexpr int kSlabs = S::kColumns / 64;
  static constexpr int kRound = S::kRound;

  QUERN_DEVICE int team() const { return warp_ / S::kTeamWarps; }

  // L1 is too small to hold the loads that would keep memory busy, so L2 runs ahead of them.
  QUERN_DEVICE void prefetch(int position) const {
    if (position >= range_.end) return;
    Turn::prefetch(lane_index() < kTurn ? params_.key_cache : params_.value_cache,
                   cached_.row(position), range_);
  }

  QUERN_DEVICE void score(const Shared<Padded>& shared, float (&scores)[4]) const {
#pragma unroll
    for (int i = 0; i < kSlabs * 2; ++i) {
      const uint4 query = *reinterpret_cast<const uint4*>(
          shared.queries[fragment_row()] + range_.first_column + Turn::key_column(i));
#pragma unroll
      for (int pair = 0; pair < 4; pair += 2) {
        const uint32_t keys[4] = {turn_.key_pair(0, i, pair), turn_.key_pair(1, i, pair),
                                  turn_.key_pair(0, i, pair + 1), turn_.key_pair(1, i, pair + 1)};
        mma(scores, keys, pair == 0 ? query.x : query.z, pair == 0 ? query.y : query.w);
      }
    }
  }

  QUERN_DEVICE void sum_over_team(Shared<Padded>& shared, float (&scores)[4]) const {
    auto& partial = shared.partial_scores[position_ / kRound % 2];
    partial[warp_][lane_index()] = {scores[0], scores[1], scores[2], scores[3]};
    // An instruction for each team's barrier, or compute-sanitizer confuses them.
#pragma unroll
    for (int each = 0; each < S::kTeams; ++each) {
      if (each == team()) synchronize(1 + each, S::kTeamWarps * kWarp);
    }
    float4 sum = {};
#pragma unroll
    for (int i = 0; i < S::kTeamWarps; ++i)
      sum = sum + partial[team() * S::kTeamWarps + i][lane_index()];
    scores[0] = sum.x;
    scores[1] = sum.y;
    scores[2] = sum.z;
    scores[3] = sum.w;
  }

  QUERN_DEVICE void weigh(float (&scores)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] = range_.has(position_ + i / 2 * 8 + fragment_row())
                      ? scores[i] * (params_.scale * kLog2E)
                      : -INFINITY;
    }
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      float largest = fmaxf(fmaxf(scores[head], scores[2 + head]), largest_[head]);
#pragma unroll
      for (int distance = 4; distance < kWarp; distance *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
      const float shrink = fast_exp2(largest_[head] - largest);
      largest_[head] = largest;
      scores[head] = fast_exp2(scores[head] - largest);
      scores[2 + head] = fast_exp2(scores[2 + head] - largest);
      total_[head] = total_[head] * shrink + scores[head] + scores[2 + head];
#pragma unroll
      for (auto& sum : sums_) {
        sum[head] *= shrink;
        sum[2 + head] *= shrink;
      }
    }
    const uint32_t weights[2] = {transpose_matrix(pack(scores[0], scores[1])),
                                 transpose_matrix(pack(scores[2], scores[3]))};
    // Product i gives this lane columns 2 (i % 4) and the next of its chunk, so each register needs
    // one column of two keys.
#pragma unroll
    for (int i = 0; i < kSlabs * 4; ++i) {
      uint32_t columns[4];
#pragma unroll
      for (int r = 0; r < 4; ++r)
        columns[r] = turn_.value_pair(r / 2, i / 4, i % 4 * 2 + r % 2, position_, range_);
      mma(sums_[i], columns, weights[0], weights[1]);
    }
  }

  const AttentionParams& params_;
  const CachedHead& cached_;
  int warp_;
  KeyRange range_;
  int position_;
  Turn turn_;
  // For the lane's two heads.
  float largest_[2] = {kNoScore, kNoScore};
  float total_[2] = {};  // over this lane's keys
  float sums_[kSlabs * 4][4] = {};
};

// A Part in a warp's registers. A lane holds two columns of each 64, and loads `AtOnce` parts
// together.
template <int Padded, int AtOnce = Shape<Padded>::kTeams>
class Merged {
 public:
  /// Merges up to 32 parts. `other_score` bounds the scores that `add` will be given.
  QUERN_DEVICE Merged(const Part<Padded>* parts, int count, float other_score) {
    const bool present = lane_index() < count;
    const float largest = present ? parts[lane_index()].largest : kNoScore;
    const float total = present ? parts[lane_index()].total : 0;
    largest_ = fmaxf(warp_max(largest), other_score);
    const float weight = fast_exp2(largest - largest_);
    total_ = warp_sum(weight * total);
    for (int first = 0; first < count; first += AtOnce) {
#pragma unroll
      for (int part = first; part < first + AtOnce; ++part) {
        const float share = __shfl_sync(kAllLanes, present ? weight : 0, part);
#pragma unroll
        for (int i = 0; i < kPairs; ++i) {
          sums_[i] +=
              *reinterpret_cast<const float2*>(parts[min(part, count - 1)].sums + column(i)) *
              share;
        }
      }
    }
  }

  /// A null value is a sink's.
  QUERN_DEVICE void add(float score, const Bf16* value) {
    const float weight = fast_exp2(score - largest_);
    total_ += weight;
#pragma unroll
    for (int i = 0; value != nullptr && i < kPairs; ++i) sums_[i] += pair_at(value, i) * weight;
  }

  QUERN_DEVICE void save(Part<Padded>& part) const {
    if (lane_index() == 0) {
      part.largest = largest_;
      part.total = total_;
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) *reinterpret_cast<float2*>(part.sums + column(i)) = sums_[i];
  }

  QUERN_DEVICE void finish(const AttentionParams& params, int64_t head_index) const {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (column(i) >= params.head_size) continue;
      store2(params.output, head_index * params.head_size + column(i),
             clamp(sums_[i] * __fdividef(1, total_), params.bounds));
    }
  }

  QUERN_DEVICE static float dot(const Bf16* left, const Bf16* right) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      sum += pair_at(left, i).x * pair_at(right, i).x + pair_at(left, i).y * pair_at(right, i).y;
    return warp_sum(sum);
  }

 private:
  static constexpr int kPairs = Padded / 64;
  QUERN_DEVICE static int column(int i) { return 64 * i + 2 * lane_index(); }
  QUERN_DEVICE static float2 pair_at(const Bf16* head, int i) {
    return widen(*reinterpret_cast<const uint32_t*>(head + column(i)));
  }

  float largest_;
  float total_;
  float2 sums_[kPairs] = {};
};

QUERN_SHARED int blocks_per_kv_head(const AttentionParams& params) {
  return ceil_div(params.heads / params.kv_heads, kHeads);
}

// The grid is [blocks of heads, rows, splits].
template <int Padded, bool Q8>
__global__ __launch_bounds__(kThreads, Padded == 64 ? 3 : 2) void decode_attention_kernel(
    const __grid_constant__ AttentionParams params, uint64_t* stamp) {
  using S = Shape<Padded>;
  extern __shared__ __align__(128) uint8_t shared_bytes[];
  auto& shared = *reinterpret_cast<Shared<Padded>*>(shared_bytes);
  const int row = blockIdx.y;
  const int split = blockIdx.z;
  const Step& step = params.step;
  // Loads that wait for each other delay the start, so a decode step's rows take no detours.
  const bool decodes = params.rows.tokens == nullptr;
  const int rows = *params.rows.actual;
  if (!decodes && row >= rows) return await_inputs(stamp);
  const int token = params.rows.token(row);
  const int span = decodes ? min(row, step.span_capacity - 1) : step.span_of_row[token];
  const Span run = step.spans[span];
  const int kv_head = blockIdx.x / blocks_per_kv_head(params);
  const CachedHead cached(params, span, kv_head);
  if (row >= rows) return await_inputs(stamp);

  const int position = run.position + token - run.first_row;
  const bool appends = params.key.values.data != nullptr;
  const int end_key = appends ? position : step.last_key(params.window, run, token) + 1;
  const int first_key = max(position - params.window.behind, 0);
  const int origin = first_key / kTurn * kTurn;
  const int split_keys =
      max(round_up(ceil_div(end_key - origin, params.splits), kTurn), S::kFewestSplitKeys);
  const int splits = max(ceil_div(end_key - origin, split_keys), 1);
  if (split >= splits) return;  // split 0 waits for the kernel before

  const int warp = warp_index();
  const int group = params.heads / params.kv_heads;
  const int in_group = blockIdx.x % blocks_per_kv_head(params) * kHeads + warp;
  const int head = kv_head * group + min(in_group, group - 1);
  const int64_t head_index = int64_t{row} * params.heads + head;
  if (params.follows_append) await_previous_kernel(nullptr);
  KeyStream<Padded, Q8> stream(params, cached, max(origin + split * split_keys, first_key),
                               min(origin + (split + 1) * split_keys, end_key));

  // In the first split, the last two warps also prepare the new key and the new value.
  const bool takes_new = appends && split == 0;
  const bool new_key = warp == kWarps - 1;
  const bool prepares_new = takes_new && warp >= kWarps - 2;
  const float sink = split == 0 ? sink_score(params, head) : -INFINITY;
  const HeadInput& new_input = new_key ? params.key : params.value;
  HeadPreparer<Padded> query_preparer(params.query, params.head_size);
  HeadPreparer<Padded> new_preparer(new_input, params.head_size);
  query_preparer.turn_to(Place(params.query.rope, step, token, position));
  new_preparer.turn_to(Place(new_input.rope, step, token, position));
  void* new_cache = new_key ? params.key_cache : params.value_cache;
  const int new_row = cached.row(position);
  await_inputs(stamp);
  using Preparer = HeadPreparer<Padded>;
  const int size = params.head_size;
  const auto query = Preparer::read(params.query, size, head_index);
  if (prepares_new) {
    const auto fresh = new_preparer.transform(
        Preparer::read(new_input, size, int64_t{row} * params.kv_heads + kv_head));
    Bf16* new_head = new_key ? shared.new_key : shared.new_value;
    Preparer::write(fresh, size, new_head);
    if constexpr (Q8) {
      __syncwarp();
      Q8Rows<Padded>(new_cache, new_row)
          .template store<Padded / kWarp>(new_head, in_group < kHeads);
    } else if (in_group < kHeads) {
      Preparer::write(fresh, size, head_at<Padded>(new_cache, new_row));
    }
  }
  Preparer::write(query_preparer.transform(query), size, shared.queries[warp]);
  __syncthreads();
  const float new_score = takes_new ? Merged<Padded>::dot(shared.queries[warp], shared.new_key) *
                                          (params.scale * kLog2E)
                                    : -INFINITY;
  stream.attend(shared);
  __syncthreads();

  Merged<Padded> merged(shared.parts[warp], S::kTeams, fmaxf(new_score, sink));
  if (takes_new) merged.add(new_score, shared.new_value);
  merged.add(sink, nullptr);
  const bool has_head = in_group < group;
  if (splits == 1) return has_head ? merged.finish(params, head_index) : void();
  Part<Padded>* parts =
      reinterpret_cast<Part<Padded>*>(params.partials) + head_index * params.splits;
  if (has_head) merged.save(parts[split]);
  if (arrives_last(params.arrivals + row * gridDim.x + blockIdx.x, splits) && has_head) {
    Merged<Padded, S::kSplitsAtOnce>(parts, splits, kNoScore).finish(params, head_index);
  }
}

}  // namespace

int64_t plan_decode_splits(const Device& device, AttentionParams& params) {
  const int blocks = params.rows.capacity * params.kv_heads * blocks_per_kv_head(params);
  int64_t part_bytes = 0;
  with_head_size<kLargestHead>(params.head_size, [&](auto padded) {
    const int for_the_window = (params.window.behind + 1) / Shape<padded.value>::kFewestSplitKeys;
    params.splits =
        std::clamp(std::min(2 * device.multiprocessors / blocks, for_the_window), 1, kMostSplits);
    part_bytes = sizeof(Part<padded.value>);
  });
  return params.splits == 1 ? 0 : part_bytes * params.rows.capacity * params.heads * params.splits;
}

void decode_attention(const Launch& launch, const AttentionParams& params) {
  const dim3 grid(params.kv_heads * blocks_per_kv_head(params), params.rows.capacity,
                  params.splits);
  with_cache_layout(params, [&](auto padded, auto q8) {
    launch_kernel(launch, decode_attention_kernel<padded.value, q8.value>, grid, kThreads,
                  sizeof(Shared<padded.value>), params);
  });
}

}  // namespace quern::cuda
