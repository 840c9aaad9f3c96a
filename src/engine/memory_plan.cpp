#include "engine/memory_plan.h"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "engine/paged_cache.h"
#include "engine/sampling.h"

namespace quern {
namespace {

constexpr int kSmallestBucket = 8;
constexpr int kBucketRatio = 8;
// When memory is short, steps shrink, though not below the first, to keep a context of the second.
constexpr int kSmallestStep = 64;
constexpr int kUsefulContext = 4096;

std::vector<Bucket> choose_buckets(int streams, int step_tokens, bool every_row_wanted) {
  std::vector<Bucket> buckets;
  for (int size = 1; size / 2 < streams; size *= 2) {
    const int tokens = std::min(size, streams);
    buckets.push_back({.tokens = tokens, .wanted = tokens, .decode = true});
  }
  for (int size = kSmallestBucket; size < step_tokens; size *= kBucketRatio) {
    buckets.push_back(
        {.tokens = size, .wanted = every_row_wanted ? size : std::min(size, streams)});
  }
  buckets.push_back({.tokens = step_tokens, .wanted = every_row_wanted ? step_tokens : streams});
  return buckets;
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
        streams_(workload.deterministic ? 1 : workload.streams),
        available_(backend.available_memory()),
        budget_(std::min(available_, workload.memory.value_or(available_))) {
    plan_.program.graph = network.graph;
    plan_.whole_blocks = attends_in_blocks(network.graph);
  }

  MemoryPlan plan() && {
    const int64_t longest = std::max<int64_t>(workload_.longest.value_or(network_.context), 1);
    const int most = workload_.context.value_or(std::min<int64_t>(network_.context, longest));
    const int useful =
        workload_.context || workload_.longest ? most : std::min(most, kUsefulContext);
    const int least = workload_.context ? most : std::min(most, kPageSize);

    // A block must find room while every other stream is answering.
    const int needed_step = std::min(longest_block(), most) + streams_ - 1;
    set_step(std::max(largest_step(most), needed_step));
    const int smallest_step = std::max({kSmallestStep, streams_, needed_step});
    while (!fits(useful) && plan_.step_tokens > smallest_step) {
      set_step(std::max(plan_.step_tokens / 2, smallest_step));
    }
    if (!fits(least)) refuse();
    set_context(largest_context(least, most));
    return std::move(plan_);
  }

 private:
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

  int largest_context(int fitting, int most) {
    if (fits(most)) return most;
    for (int too_large = most; too_large - fitting > 1;) {
      const int middle = fitting + (too_large - fitting) / 2;
      (fits(middle) ? fitting : too_large) = middle;
    }
    return fitting;
  }

  void set_step(int tokens) {
    plan_.step_tokens = tokens;
    plan_.program.plans = lower(network_.graph, backend_,
                                choose_buckets(streams_, tokens, workload_.scored_rows > 0));
  }

  void set_context(int context) {
    Capacity capacity{.spans = streams_};
    for (const CacheGroup& group : network_.graph.cache_groups) {
      const int pages = saturated(pool_pages(group, streams_, context, plan_.step_tokens));
      capacity.pages.push_back(pages);
      capacity.page_entries = std::max(capacity.page_entries, pages);
    }
    const int64_t adjusted =
        std::min<int64_t>(int64_t{context} + kMostSuppressed, network_.vocabulary());
    capacity.adjustments = saturated(streams_ * adjusted);
    plan_.program.capacity = std::move(capacity);
    plan_.context = context;
    plan_.footprint = backend_.footprint(plan_.program) + towers_;
  }

  bool fits(int context) {
    set_context(context);
    return plan_.footprint.total() <= budget_;
  }

  [[noreturn]] void refuse() const {
    const Footprint& needed = plan_.footprint;
    const bool capped = budget_ < available_;
    std::string advice = capped ? "raise --memory" : "use a smaller model or another --device";
    if (needed.weights + needed.working < budget_) {
      if (workload_.context) advice = "lower --context";
      if (streams_ > 1) advice = "use fewer streams or a shorter context";
    }
    fail(Fault::out_of_memory,
         "the model needs {} (weights {}, cache {} for {} tokens, working space {}) but {} {}: {}",
         format_bytes(needed.total()), format_bytes(needed.weights), format_bytes(needed.cache),
         int64_t{streams_} * plan_.context, format_bytes(needed.working),
         capped ? "--memory allows" : backend_.name() + " has only", format_bytes(budget_), advice);
  }

  const Network& network_;
  const Backend& backend_;
  const Workload& workload_;
  Footprint towers_;
  int streams_;
  int64_t available_;
  int64_t budget_;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Network& network, const Backend& backend, const Workload& workload,
                       const Footprint& towers) {
  return Planner(network, backend, workload, towers).plan();
}

}  // namespace quern
