#include "graph/program.h"

#include <algorithm>

#include "base/error.h"
#include "graph/arena.h"
#include "graph/backend.h"
#include "graph/fusion.h"

namespace quern {

bool Bucket::holds(const Batch& batch) const {
  const size_t count = batch.tokens.size();
  const bool decodes =
      batch.spans.size() == count && batch.wanted.size() == count && batch.supplied.empty();
  if (decode && !decodes) return false;
  return batch.rows(Rows::tokens) <= tokens && batch.rows(Rows::wanted) <= wanted;
}

int64_t Program::arena_bytes() const {
  int64_t bytes = 0;
  for (const Plan& plan : plans) bytes = std::max(bytes, plan.arena_bytes);
  return bytes;
}

int Program::plan_for(const Batch& batch) const {
  const auto plan =
      std::ranges::find_if(plans, [&](const Plan& each) { return each.bucket.holds(batch); });
  if (plan == plans.end()) {
    fail(Fault::internal, "no plan holds {} tokens with {} wanted", batch.tokens.size(),
         batch.wanted.size());
  }
  return static_cast<int>(plan - plans.begin());
}

std::vector<Plan> lower(const Graph& graph, const Backend& backend,
                        std::span<const Bucket> buckets) {
  for (const Op& op : graph.ops) {
    if (const auto reason = backend.refuses(graph, op)) {
      fail(Fault::unsupported, "the {} backend cannot run this model's {}: {}", backend.name(),
           describe(graph, op), *reason);
    }
  }
  std::vector<Plan> plans;
  for (const Bucket& bucket : buckets) {
    plans.push_back(
        {.bucket = bucket, .ops = fuse(graph, backend, bucket), .output = graph.output});
    assign_slots(graph, backend.activation_precision(), plans.back());
  }
  return plans;
}

}  // namespace quern
