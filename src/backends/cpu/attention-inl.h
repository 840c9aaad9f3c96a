// Attention with a running softmax: over the cache a segment at a time, or over a few rows.
#if defined(QUERN_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_ATTENTION_INL_H
#undef QUERN_CPU_ATTENTION_INL_H
#else
#define QUERN_CPU_ATTENTION_INL_H
#endif

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <span>
#include <utility>

#include "backends/cpu/cache-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

/// What two partial results are multiplied by to be added, given the largest score of each. Where
/// either has seen no key, their sum is the other exactly.
struct Decays {
  HWY_INLINE Decays(Floats earlier_largest, Floats later_largest)
      : largest(hn::Max(earlier_largest, later_largest)),
        earlier(small_power_of_two(earlier_largest - largest)),
        later(small_power_of_two(later_largest - largest)) {}

  Floats largest;
  Floats earlier;
  Floats later;
};

HWY_INLINE void blend(float* sums, float decay, Floats later, float later_decay) {
  const Floats kept = hn::LoadU(kF32, sums) * splat(decay);
  hn::StoreU(hn::MulAdd(later, splat(later_decay), kept), kF32, sums);
}

inline void merge(const HeadLayout& head, const float* later, float* partial) {
  const int end = head.largest_index();
  const Decays decays(splat(partial[end]), splat(later[end]));
  for (int i = 0; i < end; i += kLanes) {
    blend(partial + i, hn::GetLane(decays.earlier), hn::LoadU(kF32, later + i),
          hn::GetLane(decays.later));
  }
  partial[end] = hn::GetLane(decays.largest);
}

inline void conclude(const HeadLayout& head, const float* partial, float sink, float* out) {
  const float weights = hn::ReduceSum(kF32, hn::LoadU(kF32, partial + head.total_index()));
  const Floats share = splat(1 / (weights + std::exp2(sink - partial[head.largest_index()])));
  for (int i = 0; i < head.size; i += kLanes) {
    store(hn::LoadU(kF32, partial + i) * share, out + i, head.size - i);
  }
}

/// A tile of a job's queries, which takes one segment after another through `open`, `score`,
/// `weigh`, `mix` and `close`. Keys are numbered from the segment's start.
template <class Page>
class QueryTile {
 public:
  // One that the compiler writes is not compiled for the target, and could not make vectors.
  QueryTile() {}  // NOLINT(modernize-use-equals-default)

  void begin(const AttentionJob& job, int first) {
    const HeadLayout& head = job.head;
    const int width = round_up(head.size, kRun);
    job_ = &job;
    count_ = std::min(kFloatTile, job.query_count - first);
    queries_ = reinterpret_cast<Element*>(job.operand + first * width);
    scores_ = job.scores + first * kSegmentKeys;
    mixed_ = job.segment + first * width;
    partials_ = job.partials + first * head.partial_floats();
    std::fill_n(partials_, count_ * head.partial_floats(), 0.0F);
    std::ranges::fill(largest_, kNoScore);
    std::ranges::fill(peaks_, kNoScore);
    for (int i = 0; i < count_; ++i) {
      const auto [row, member] = std::div(job.first_query + first + i, job.group);
      const float* query = job.queries + row * job.query_stride + member * head.size;
      write_row(ScaledRow(query, head.size, job.scale), count_, i, queries_);
      sights_[i] = job.sights[row];
    }
  }

  /// Starts the segment whose first position is `origin`.
  void open(int origin) {
    origin_ = origin;
    keys_ = {visible(0).first / kRun * kRun, visible(count_ - 1).end};
  }

  /// Takes the panel whose first row is `key`, for a chunk from `element` on. `next` has its turn
  /// after this tile.
  HWY_INLINE void score(const auto& panel, int key, int element, const QueryTile& next,
                        Prefetcher& ahead) const {
    if (key < keys_.first || key >= keys_.end) return;
    const Work work{.activations = queries_ + element * count_,
                    .next = next.queries_ + element * next.count_,
                    .columns = std::min(kChunk, job_->head.size - element),
                    .sums = scores_ + tile_index(count_, 0, key),
                    .fresh = element == 0};
    run_tile<FloatProduct<kRun>, kFloatTile>(count_, panel, work, ahead);
  }

  /// Turns scores into weights, relative to each query's largest in the segment.
  void weigh() {
    if (sees_nothing()) return;
    hide_unseen();
    Floats folded[kFloatTile];
    std::fill_n(folded, count_, splat(kNoScore));
    fold_scores(folded, [](Floats scores, int /*query*/, int /*index*/, Floats peak)
                            HWY_ATTR { return hn::Max(peak, scores); });
    for (int query = 0; query < count_; ++query) {
      peaks_[query] = hn::ReduceMax(kF32, folded[query]);
      totals_[query] = hn::Zero(kF32);
    }
    fold_scores(totals_,
                [this, to = weights()](Floats scores, int query, int index, Floats total) HWY_ATTR {
                  const Floats weight = small_power_of_two(scores - splat(peaks_[query]));
                  store_activations(weight, to + index);
                  return total + weight;
                });
  }

  /// Takes the panel whose first row is `element`, in the page that starts with `first_key`.
  HWY_INLINE void mix(const auto& panel, int first_key, int element, const QueryTile& next,
                      Prefetcher& ahead) const {
    // Slots past the last one in sight may be stale, and even a weight of zero would spread a NaN.
    const int first = std::max(keys_.first, first_key);
    const int end = std::min(keys_.end, first_key + kPageSize);
    if (first >= end) return;
    const Work work{.activations = weights() + first * count_,
                    .next = next.weights() + first * next.count_,
                    .columns = end - first,
                    .sums = mixed_ + tile_index(count_, 0, element),
                    .fresh = first == keys_.first};
    const auto seen = panel.from(first - first_key);
    if (element + kLanes < job_->head.size) {
      run_tile<FloatProduct<kRun>, kFloatTile>(count_, seen, work, ahead);
    } else {
      run_tile<FloatProduct<kRun, 1>, kFloatTile>(count_, seen, work, ahead);
    }
  }

  /// Takes the segment into the job's results, as `merge` would.
  void close() {
    if (sees_nothing()) return;
    HWY_ALIGN float earlier[kPaddedTile];
    HWY_ALIGN float later[kPaddedTile];
    for (int i = 0; i < count_; i += kLanes) {
      const Decays decays(hn::LoadU(kF32, largest_ + i), hn::LoadU(kF32, peaks_ + i));
      hn::StoreU(decays.largest, kF32, largest_ + i);
      hn::Store(decays.earlier, kF32, earlier + i);
      hn::Store(decays.later, kF32, later + i);
    }
    const HeadLayout head = job_->head;
    for (int query = 0, count = count_; query < count; ++query) {
      float* partial = partials_ + query * head.partial_floats();
      const float* mixed = mixed_ + query * kRun;
      for (int first = 0; first < head.size; first += kRun, mixed += count * kRun) {
        HWY_UNROLL(8)
        for (int i = 0; i < kRun; i += kLanes) {
          if (first + i >= head.size) break;
          blend(partial + first + i, earlier[query], hn::Load(kF32, mixed + i), later[query]);
        }
      }
      blend(partial + head.total_index(), earlier[query], totals_[query], later[query]);
    }
  }

  void end() const {
    for (int query = 0; query < count_; ++query) {
      partials_[query * job_->head.partial_floats() + job_->head.largest_index()] = largest_[query];
    }
  }

 private:
  using Element = typename Page::Element;
  using Work = TileWork<Element>;
  static constexpr int kPaddedTile = round_up(kFloatTile, kLanes);
  static constexpr float kNoScore = std::numeric_limits<float>::lowest();

  Element* weights() const { return reinterpret_cast<Element*>(scores_); }
  bool sees_nothing() const { return keys_.first >= keys_.end; }

  KeyRange visible(int query) const {
    return {std::clamp(sights_[query].first - origin_, 0, kSegmentKeys),
            std::clamp(sights_[query].end - origin_, 0, kSegmentKeys)};
  }

  // Passes each vector of scores, in the order in which they lie, into its query's state.
  HWY_INLINE void fold_scores(Floats* states, const auto& fold) const {
    const float* scores = scores_;
    const int count = count_;
    for (int at = keys_.first * count, end = round_up(keys_.end, kRun) * count; at < end;) {
      for (int query = 0; query < count; ++query, at += kRun) {
        Floats state = states[query];
        HWY_UNROLL(8)
        for (int i = 0; i < kRun; i += kLanes) {
          state = fold(hn::Load(kF32, scores + at + i), query, at + i, state);
        }
        states[query] = state;
      }
    }
  }

  void hide_unseen() const {
    const int end = round_up(keys_.end, kRun);
    if (visible(count_ - 1).first == keys_.first && visible(0).end == end) return;
    for (int query = 0; query < count_; ++query) {
      const KeyRange seen = visible(query);
      for (const KeyRange unseen : {KeyRange{keys_.first, seen.first}, {seen.end, end}}) {
        for (int key = std::max(unseen.first, keys_.first); key < std::min(unseen.end, end);
             ++key) {
          scores_[tile_index(count_, query, key)] = -std::numeric_limits<float>::infinity();
        }
      }
    }
  }

  Floats totals_[kFloatTile];   // of the segment's weights
  float peaks_[kPaddedTile];    // the largest scores in the segment
  float largest_[kPaddedTile];  // and in those before it
  KeyRange sights_[kFloatTile];
  const AttentionJob* job_;
  int count_;
  // Tiles:
  Element* queries_;
  float* scores_;  // with a column for each key; weights take their place
  float* mixed_;   // the segment's values, weighted and summed
  float* partials_;
  int origin_;
  KeyRange keys_;  // that any of the queries sees, from the start of a run
};

// All tiles meet a panel while it is in the first cache, and meanwhile the next page is fetched.
template <class Page>
void attend_segment(const AttentionJob& job, int origin, std::span<QueryTile<Page>> tiles) {
  const auto page_at = [&](int position) {
    return job.cache +
           job.pages[position / kPageSize - job.keys.first / kPageSize] * job.page_stride;
  };
  const int first = std::max(origin, job.keys.first / kPageSize * kPageSize);
  const int end = std::min(origin + kSegmentKeys, job.keys.end);
  const int count = static_cast<int>(tiles.size());
  const HeadLayout& head = job.head;
  const int steps = count * kPageSize / kPanelRows * ceil_div(head.size, kRun);
  const int half = head.values_at(0);
  const auto after = [&](int tile) -> const auto& {
    return tiles[tile + 1 < count ? tile + 1 : 0];
  };

  for (auto& tile : tiles) tile.open(origin);
  for (int at = first; at < end; at += kPageSize) {
    Prefetcher ahead(at + kPageSize < end ? page_at(at + kPageSize) : page_at(first) + half, half,
                     steps);
    for (int slot = 0; slot < std::min(kPageSize, end - at); slot += kPanelRows) {
      for (int element = 0; element < head.size; element += kChunk) {
        share_panel(Page::keys(head, page_at(at), slot, element),
                    std::min(kChunk, head.size - element), count, [&](const auto& panel) HWY_ATTR {
                      for (int i = 0; i < count; ++i) {
                        tiles[i].score(panel, at - origin + slot, element, after(i), ahead);
                      }
                    });
      }
    }
  }
  for (auto& tile : tiles) tile.weigh();
  const uint8_t* then = page_at(end < job.keys.end ? end : first);
  for (int at = first; at < end; at += kPageSize) {
    Prefetcher ahead(at + kPageSize < end ? page_at(at + kPageSize) + half : then, half, steps);
    for (int element = 0; element < head.size; element += kPanelRows) {
      share_panel(Page::values(head, page_at(at), element), std::min(kPageSize, end - at), count,
                  [&](const auto& panel) HWY_ATTR {
                    for (int i = 0; i < count; ++i)
                      tiles[i].mix(panel, at - origin, element, after(i), ahead);
                  });
    }
  }
  for (auto& tile : tiles) tile.close();
}

template <class Page>
void attend_pages(const AttentionJob& job) {
  QueryTile<Page> room[kBlockQueries / kFloatTile];
  const std::span tiles(room, ceil_div(job.query_count, kFloatTile));
  for (int i = 0; i < std::ssize(tiles); ++i) tiles[i].begin(job, i * kFloatTile);
  for (int origin = job.keys.first / kSegmentKeys * kSegmentKeys; origin < job.keys.end;
       origin += kSegmentKeys) {
    attend_segment(job, origin, tiles);
  }
  for (const auto& tile : tiles) tile.end();
}

inline void attend(const AttentionJob& job) {
  (job.head.q8 ? attend_pages<Q8Page> : attend_pages<Bf16Page>)(job);
}

inline void attend_nearby(const NearbyJob& job) {
  const int size = job.size;
  std::fill_n(job.output, size, 0.0F);
  float largest = std::numeric_limits<float>::lowest();
  float total = 0;
  for (int64_t back = 0; back < job.keys * job.stride; back += job.stride) {
    float score = job.scale * (dot(job.query, job.key - back, size) +
                               dot(job.query, job.relative_key + back, size));
    if (job.cap) score = *job.cap * std::tanh(score / *job.cap);
    if (score > largest) total *= std::exp(std::exchange(largest, score) - score);
    const float weight = std::exp(score - largest);
    total += weight;
    // The output is always the weighted mean of the values so far.
    const Floats share = splat(weight / total);
    for (int i = 0; i < size; i += kLanes) {
      const Floats mean = load(job.output + i, size - i);
      store(hn::MulAdd(share, load(job.value - back + i, size - i) - mean, mean), job.output + i,
            size - i);
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
