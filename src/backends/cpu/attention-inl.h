// Attention with a running softmax: over the cache a page at a time, or over a few rows.
#if defined(QUERN_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_ATTENTION_INL_H
#undef QUERN_CPU_ATTENTION_INL_H
#else
#define QUERN_CPU_ATTENTION_INL_H
#endif

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/float-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

inline void clear_partials(const HeadLayout& head, int count, float* partials) {
  std::fill_n(partials, count * head.partial_floats(), 0.0F);
  for (int i = 0; i < count; ++i) {
    partials[i * head.partial_floats() + head.largest_index()] =
        std::numeric_limits<float>::lowest();
  }
}

// Where either side has seen no key, this gives the other side exactly.
inline void merge(const HeadLayout& head, const float* later, float* partial) {
  const int end = head.largest_index();
  const float largest = std::max(partial[end], later[end]);
  const Floats decay = power_of_two(splat(partial[end] - largest));
  const Floats later_decay = power_of_two(splat(later[end] - largest));
  for (int i = 0; i < end; i += kLanes) {
    const Floats kept = hn::LoadU(kF32, partial + i) * decay;
    hn::StoreU(hn::MulAdd(hn::LoadU(kF32, later + i), later_decay, kept), kF32, partial + i);
  }
  partial[end] = largest;
}

inline void conclude(const HeadLayout& head, const float* partial, float sink, float* out) {
  const float weights = hn::ReduceSum(kF32, hn::LoadU(kF32, partial + head.total_index()));
  const Floats share = splat(1 / (weights + std::exp2(sink - partial[head.largest_index()])));
  for (int i = 0; i < head.size; i += kLanes) {
    store(hn::LoadU(kF32, partial + i) * share, out + i, head.size - i);
  }
}

/// A tile of a job's queries.
class QueryTile {
 public:
  QueryTile(const AttentionJob& job, int first)
      : job_(job),
        first_(job.first_query + first),
        count_(std::min(kFloatTile, job.query_count - first)),
        operand_(reinterpret_cast<Element*>(job.operand + first * round_up(job.head.size, kRun))),
        partials_(job.segment + first * job.head.partial_floats()) {}

  /// The calls to `Prefetcher::step` that a whole page makes.
  static int steps(const HeadLayout& head) {
    return kPageSize / kPanelRows * Product::steps(head.size) +
           head.padded_size() / kPanelRows * Product::steps(kPageSize);
  }

  void begin() const {
    const int size = job_.head.size;
    for (int i = 0; i < count_; ++i) {
      const int query = first_ + i;
      const float* values =
          job_.queries + query / job_.group * job_.query_stride + query % job_.group * size;
      write_row(ScaledRow(values, size, job_.scale), count_, i, operand_);
    }
  }

  /// Takes in the page whose first slot is at position `origin`.
  void add_page(const uint16_t* page, int origin, Prefetcher& prefetcher) const {
    const Slots slots = {visible(first_ / job_.group, origin).first,
                         visible((first_ + count_ - 1) / job_.group, origin).end};
    if (slots.first >= slots.end) return;
    const HeadLayout& head = job_.head;

    HWY_ALIGN float scores[kFloatTile * kPageSize];
    std::fill_n(scores, count_ * kPageSize, 0.0F);
    for (int panel = slots.first / kPanelRows; panel * kPanelRows < slots.end; ++panel) {
      multiply(page + panel * head.key_panel_elements(), operand_, head.size,
               scores + panel * kPanelRows, kPageSize, prefetcher);
    }
    HWY_ALIGN Element weights[kFloatTile * kPageSize];
    for (int i = 0, row = first_ / job_.group, member = first_ % job_.group; i < count_; ++i) {
      weigh(i, scores + i * kPageSize, visible(row, origin), weights);
      if (++member < job_.group) continue;
      member = 0;
      ++row;
    }
    // Slots past the last one in sight may be stale, and even a weight of zero would spread a NaN.
    for (int row = 0; row < head.size; row += kPanelRows) {
      multiply(page + head.key_elements() + row * kPageSize, weights, slots.end, partials_ + row,
               head.partial_floats(), prefetcher);
    }
  }

 private:
  using Product = FloatProduct<Type::bf16>;
  using Element = Activation<Type::bf16>;
  static constexpr int kVectorsInPage = kPageSize / kLanes;

  struct Slots {
    int first;
    int end;
  };

  float* partial(int query) const { return partials_ + query * job_.head.partial_floats(); }

  // The slots of a page that one row of queries sees.
  Slots visible(int row, int origin) const {
    const int first = std::max(job_.sights[row].first, job_.keys.first);
    const int end = std::min(job_.sights[row].end, job_.keys.end);
    return {std::clamp(first - origin, 0, kPageSize), std::clamp(end - origin, 0, kPageSize)};
  }

  void multiply(const uint16_t* panel, const Element* tile, int columns, float* sums, int stride,
                Prefetcher& prefetcher) const {
    run_tile<Product, kFloatTile>(count_, reinterpret_cast<const uint8_t*>(panel), tile, columns,
                                  sums, stride, prefetcher);
  }

  // Turns one query's scores into weights relative to the largest score so far.
  HWY_INLINE void weigh(int query, float* scores, Slots slots, Element* weights) const {
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    std::fill(scores, scores + slots.first, kHidden);
    std::fill(scores + slots.end, scores + kPageSize, kHidden);
    float* sums = partial(query);
    float& largest = sums[job_.head.largest_index()];
    Floats peak = hn::Load(kF32, scores);
    HWY_UNROLL(4)
    for (int i = 1; i < kVectorsInPage; ++i)
      peak = hn::Max(peak, hn::Load(kF32, scores + i * kLanes));
    if (!hn::AllFalse(kF32, peak > splat(largest))) {
      const float previous = std::exchange(largest, hn::ReduceMax(kF32, peak));
      const Floats decay = power_of_two(splat(previous - largest));
      for (int i = 0; i < job_.head.largest_index(); i += kLanes) {
        hn::StoreU(hn::LoadU(kF32, sums + i) * decay, kF32, sums + i);
      }
    }
    const Floats reference = splat(largest);
    Floats total = hn::LoadU(kF32, sums + job_.head.total_index());
    HWY_UNROLL(4)
    for (int slot = 0; slot < kPageSize; slot += kLanes) {
      const Floats weight = power_of_two(hn::Load(kF32, scores + slot) - reference);
      store_activations(weight, weights + tile_index(count_, query, slot));
      total = total + weight;
    }
    hn::StoreU(total, kF32, sums + job_.head.total_index());
  }

  const AttentionJob& job_;
  int first_;
  int count_;
  Element* operand_;
  float* partials_;
};

// Moves what the segment at hand has gathered into the job's results.
inline void close_segment(const AttentionJob& job) {
  const int floats = job.head.partial_floats();
  for (int i = 0; i < job.query_count; ++i) {
    merge(job.head, job.segment + i * floats, job.partials + i * floats);
  }
  clear_partials(job.head, job.query_count, job.segment);
}

inline void attend(const AttentionJob& job) {
  for (int first = 0; first < job.query_count; first += kFloatTile) QueryTile(job, first).begin();
  clear_partials(job.head, job.query_count, job.partials);
  clear_partials(job.head, job.query_count, job.segment);
  const int steps = ceil_div(job.query_count, kFloatTile) * QueryTile::steps(job.head);
  const int32_t* page = job.pages;
  for (int origin = job.keys.first / kPageSize * kPageSize; origin < job.keys.end;
       origin += kPageSize, ++page) {
    const bool last = origin + kPageSize >= job.keys.end;
    Prefetcher prefetcher(job.cache + page[last ? 0 : 1] * job.page_stride, 2 * job.head.elements(),
                          steps);
    for (int first = 0; first < job.query_count; first += kFloatTile) {
      QueryTile(job, first).add_page(job.cache + *page * job.page_stride, origin, prefetcher);
    }
    if (last || (origin + kPageSize) % kSegmentKeys == 0) close_segment(job);
  }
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
