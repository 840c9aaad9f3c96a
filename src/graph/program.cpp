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

std::optional<int> Program::visit_of(const Op& op) const {
  const std::vector<WeightId> read = weights_of(op);
  for (int visit = 0; visit < std::ssize(visits); ++visit) {
    if (std::ranges::find_first_of(read, visits[visit]) != read.end()) return visit;
  }
  return {};
}

int64_t Program::arena_bytes() const {
  int64_t bytes = 0;
  for (const Plan& plan : plans) bytes = std::max(bytes, plan.arena_bytes);
  return bytes;
}

int Program::most_rows(Rows kind) const {
  int rows = 1;
  for (const Plan& plan : plans) rows = std::max(rows, plan.bucket.rows(kind));
  return rows;
}

Batch Program::roomy_batch() const {
  const auto reserve = [](int count, auto&... lists) { (lists.reserve(count), ...); };
  Batch batch;
  reserve(most_rows(Rows::tokens), batch.tokens, batch.coordinates, batch.supplied);
  reserve(most_rows(Rows::wanted), batch.wanted, batch.draws, batch.pool_starts);
  reserve(capacity.spans, batch.spans);
  reserve(capacity.adjustments, batch.adjustments);
  batch.page_tables.resize(graph.cache_groups.size());
  for (PageTable& table : batch.page_tables) {
    reserve(capacity.spans, table.origins);
    reserve(capacity.page_entries, table.pages);
  }
  return batch;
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
