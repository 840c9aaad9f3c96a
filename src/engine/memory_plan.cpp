#include "engine/memory_plan.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "engine/media_encoder.h"
#include "engine/memory_budget.h"
#include "engine/paged_cache.h"
#include "engine/sampling.h"

namespace quern {
namespace {

constexpr int kSmallestBucket = 8;
constexpr int kBucketRatio = 8;
// When memory is short, steps shrink, though not below the first, to keep a context of the second.
constexpr int kSmallestStep = 64;
constexpr int kUsefulContext = 4096;
// An eighth of the best step for prompts still fills the matrix units, and takes about as long as a
// few steps of decoding: 1,024 tokens on a GPU, and 64 on a CPU.
constexpr int kBriskRatio = 8;
// A server's largest step has this many more wanted rows, for requests that score their prompts.
constexpr int kServedScoredRows = 128;
// The windows that a sliding group has room to keep for later requests, memory permitting.
constexpr int kKeptWindows = 6;
// Once a model spills, its context and its steps cost speed, by pushing more of it off the GPU. It
// gets this context, and steps whose working space is at most this part of the memory.
constexpr int kSpilledContext = 8192;
constexpr int kSpilledWorkingRatio = 16;

std::vector<Bucket> choose_buckets(const Workload& workload, const MemoryPlan& plan) {
  std::vector<Bucket> buckets;
  for (int size = 1; size / 2 < workload.streams; size *= 2) {
    const int tokens = std::min(size, workload.streams);
    buckets.push_back({.tokens = tokens, .wanted = tokens, .decode = true});
  }
  std::set<int> sizes{plan.step_tokens};
  for (int size = kSmallestBucket; size < plan.step_tokens; size *= kBucketRatio)
    sizes.insert(size);
  if (workload.serving) sizes.insert(plan.brisk_step_tokens);
  for (const int size : sizes) {
    const bool scores = workload.serving && size == plan.step_tokens;
    const int wanted =
        workload.scored_rows > 0 ? size : workload.streams + (scores ? kServedScoredRows : 0);
    buckets.push_back({.tokens = size, .wanted = std::min(size, wanted)});
  }
  return buckets;
}

// The largest number from `fitting` to `most` for which `fits` holds. It must hold for `fitting`.
template <typename Fits>
int largest_fitting(int fitting, int most, const Fits& fits) {
  if (fits(most)) return most;
  for (int too_large = most; too_large - fitting > 1;) {
    const int middle = fitting + (too_large - fitting) / 2;
    (fits(middle) ? fitting : too_large) = middle;
  }
  return fitting;
}

int saturated(int64_t count) {
  return static_cast<int>(std::min<int64_t>(count, std::numeric_limits<int>::max()));
}

bool attends_in_blocks(const Graph& graph) {
  return std::ranges::any_of(graph.ops, [](const Op& op) {
    const auto* attention = std::get_if<op::Attention>(&op);
    return attention != nullptr && attention->window.blocks;
  });
}

class Planner {
 public:
  Planner(const Network& network, const Backend& backend, const Workload& workload,
          const Footprint& towers)
      : network_(network),
        backend_(backend),
        workload_(workload),
        towers_(towers),
        streams_(workload.streams),
        assured_streams_(workload.serving ? 1 : streams_),
        memory_(backend, workload.memory),
        budget_(memory_.bytes()) {
    plan_.program.graph = network.graph;
    plan_.whole_blocks = attends_in_blocks(network.graph);
    const int64_t longest = std::max<int64_t>(workload.longest.value_or(network.context), 1);
    most_context_ = workload.context.value_or(std::min<int64_t>(network.context, longest));
    useful_context_ = workload.context || workload.longest
                          ? most_context_
                          : std::min(most_context_, kUsefulContext);
    // A block must find room while every other stream is answering.
    const int needed_step = std::min(longest_block(), most_context_) + streams_ - 1;
    set_step(std::max(largest_step(most_context_), needed_step));
    smallest_step_ = std::min(plan_.step_tokens, std::max({kSmallestStep, streams_, needed_step}));
  }

  MemoryPlan plan() && {
    const int best_step = plan_.step_tokens;
    shrink_steps_until([&] { return fits(useful_context_); });
    if (workload_.spill && !fits(useful_context_)) spill(best_step);
    const int least = workload_.context ? most_context_ : std::min(most_context_, kPageSize);
    if (!fits(least)) refuse();
    int64_t set_aside = 0;  // so that the longest context does not leave room for one window only
    if (workload_.serving && fits(useful_context_)) {
      const int64_t spare = memory_.spare(plan_.footprint.total());
      budget_ = plan_.footprint.total() + spare;
      set_aside = spare / 4;
    }
    const int context = largest_fitting(least, most_context_, [&](int size) {
      return fits(size) && plan_.footprint.total() <= budget_ - set_aside;
    });
    const auto pages_fit = [&](int pages) { return fits(context, pages); };
    bytes_with(context, largest_fitting(0, kAllPages, pages_fit));
    return std::move(plan_);
  }

  Appetite appetite() && {
    const int64_t most = bytes_with(most_context_, kAllPages);
    set_step(smallest_step_);
    return {std::min(bytes_with(useful_context_, 0), most), most};
  }

 private:
  static constexpr int kAllPages = 1 << 24;

  int longest_block() const {
    const std::optional<VisionTower>& vision = network_.towers.vision;
    return plan_.whole_blocks && vision ? vision->largest_budget() : 0;
  }

  // Stops at a whole bucket, so that the kernels that a prompt meets do not depend on the context.
  int largest_step(int context) const {
    const int limit = workload_.scored_rows > 0 ? workload_.scored_rows : backend_.step_tokens();
    int64_t step = kSmallestBucket;
    while (step < int64_t{streams_} * context) step *= kBucketRatio;
    return std::max(streams_, static_cast<int>(std::min<int64_t>(step, limit)));
  }

  void set_step(int tokens) {
    plan_.step_tokens = tokens;
    plan_.brisk_step_tokens = std::clamp(backend_.step_tokens() / kBriskRatio, 1, tokens);
    const std::vector<Bucket> buckets = choose_buckets(workload_, plan_);
    if (spiller_) {
      plan_.spill = spiller_->divide(moves_, buckets, plan_.program);
    } else {
      plan_.program.plans = lower(network_.graph, backend_, buckets);
    }
  }

  template <typename Enough>
  void shrink_steps_until(const Enough& enough) {
    while (!enough() && plan_.step_tokens > smallest_step_)
      set_step(std::max(plan_.step_tokens / 2, smallest_step_));
  }

  // Makes the fewest moves that leave room for a useful context.
  void spill(int best_step) {
    spiller_.emplace(network_.graph, backend_, *workload_.spill);
    plan_.limit = memory_.limit();
    useful_context_ = std::max(useful_context_, std::min(most_context_, kSpilledContext));
    set_step(best_step);
    cpu_memory_.emplace(*plan_.spill->backend, std::nullopt);
    shrink_steps_until([&] {
      bytes_with(useful_context_, 0);
      return plan_.footprint.working - towers_.working <= budget_ / kSpilledWorkingRatio;
    });
    const int most = spiller_->most_moves();
    const auto fits_but_for = [&](int spared) {
      moves_ = most - spared;
      set_step(plan_.step_tokens);
      return bytes_with(useful_context_, 0) <= budget_;
    };
    shrink_steps_until([&] { return fits_but_for(0); });
    fits_but_for(largest_fitting(0, most, fits_but_for));
  }

  // Each pool has what the assured streams need, and up to `extra_pages` more that it can use.
  int64_t bytes_with(int context, int extra_pages) {
    Capacity capacity{.spans = streams_};
    const int kept_windows = kKeptWindows * (workload_.serving ? streams_ : 1);
    for (const CacheGroup& group : network_.graph.cache_groups) {
      const auto pages_for = [&](int streams, int windows) {
        return pool_pages(group, streams, context, plan_.step_tokens, windows);
      };
      capacity.pages.push_back(saturated(std::min(pages_for(assured_streams_, 0) + extra_pages,
                                                  pages_for(streams_, kept_windows))));
      capacity.page_entries = std::max(capacity.page_entries, saturated(pages_for(streams_, 0)));
    }
    const int64_t adjusted =
        std::min<int64_t>(int64_t{context} + kMostSuppressed + kMostBiases, network_.vocabulary());
    capacity.adjustments = saturated(streams_ * adjusted);
    if (std::optional<Spill>& spill = plan_.spill) {
      spill->program.capacity = capacity;
      spill->footprint = spill->backend->footprint(spill->program);
    }
    plan_.program.capacity = std::move(capacity);
    plan_.context = context;
    plan_.footprint = backend_.footprint(plan_.program) + towers_;
    return plan_.footprint.total();
  }

  bool fits(int context, int extra_pages = 0) {
    return bytes_with(context, extra_pages) <= budget_ && fits_cpu();
  }
  bool fits_cpu() const {
    return !plan_.spill || !cpu_memory_ || plan_.spill->footprint.total() <= cpu_memory_->bytes();
  }

  [[noreturn]] void refuse() const {
    const Footprint& needed = plan_.footprint;
    if (needed.total() <= budget_ && plan_.spill && cpu_memory_) {
      cpu_memory_->refuse(fmt::format("{}, so the CPU would need {} for the rest of the model",
                                      plan_.limit, format_bytes(plan_.spill->footprint.total())),
                          "use a smaller model");
    }
    std::string_view advice;
    if (needed.weights + needed.working < budget_) {
      if (workload_.context) advice = "lower --context";
      if (assured_streams_ > 1) advice = "use fewer streams or a shorter context";
    }
    memory_.refuse(
        fmt::format("{}the model needs {} (weights {}, cache {} for {} tokens, working space {})",
                    plan_.spill ? "even with its layers on the CPU, " : "",
                    format_bytes(needed.total()), format_bytes(needed.weights),
                    format_bytes(needed.cache), int64_t{assured_streams_} * plan_.context,
                    format_bytes(needed.working)),
        advice);
  }

  const Network& network_;
  const Backend& backend_;
  const Workload& workload_;
  Footprint towers_;
  int streams_;
  int assured_streams_;  // those for which there must be a whole context
  MemoryBudget memory_;
  int64_t budget_;
  int most_context_ = 0;
  int useful_context_ = 0;
  int smallest_step_ = 0;
  std::optional<Spiller> spiller_;
  std::optional<MemoryBudget> cpu_memory_;
  int moves_ = 0;
  MemoryPlan plan_;
};

}  // namespace

std::optional<std::string> MemoryPlan::placement() const {
  if (!spill) return {};
  std::string line = fmt::format("{}, so the CPU holds {}", limit, spill->contents());
  if (spill->most_tokens)
    line +=
        fmt::format(", and lends the matrices for prompts of over {} tokens", *spill->most_tokens);
  return line;
}

MemoryPlan plan_memory(const Network& network, const Backend& backend, const Workload& workload,
                       const Footprint& towers) {
  return Planner(network, backend, workload, towers).plan();
}

Appetite appetite_of(const Network& network, const Backend& backend, const Workload& workload) {
  const Footprint towers = MediaEncoder(network.towers, backend).footprint();
  const Appetite whole = Planner(network, backend, workload, towers).appetite();
  if (!workload.spill || whole.least <= MemoryBudget(backend, workload.memory).bytes())
    return whole;
  const int64_t spilled = plan_memory(network, backend, workload, towers).footprint.total();
  return {spilled, spilled};
}

std::vector<int64_t> share_memory(std::span<const Appetite> models, const Backend& backend,
                                  std::optional<int64_t> memory) {
  std::vector<int64_t> shares;
  shares.reserve(models.size());
  for (const Appetite& model : models) shares.push_back(model.least);
  const int64_t needed = std::reduce(shares.begin(), shares.end());
  const MemoryBudget budget(backend, memory);
  if (needed > budget.bytes()) {
    budget.refuse(fmt::format("the models need {} in all", format_bytes(needed)),
                  budget.remedy() + ", lower --context, or load fewer");
  }
  // The smallest appetites go first, so that what they leave is shared among the others.
  const auto wish = [&](size_t index) { return models[index].most - models[index].least; };
  std::vector<size_t> order(models.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, wish);
  int64_t spare = budget.spare(needed);
  for (int64_t unserved = std::ssize(order); const size_t index : order) {
    const int64_t extra = std::min(wish(index), spare / unserved--);
    shares[index] = budget.cap_for(shares[index] + extra);
    spare -= extra;
  }
  return shares;
}

}  // namespace quern
