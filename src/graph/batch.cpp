#include "graph/batch.h"

#include <algorithm>
#include <utility>

namespace quern {

const Supplied* Batch::supplied_at(int port, int row) const {
  const auto after = std::ranges::upper_bound(
      supplied, std::pair(port, row), {},
      [](const Supplied& run) { return std::pair(run.port, run.first_row); });
  if (after == supplied.begin()) return nullptr;
  const Supplied& run = after[-1];
  return run.port == port && row < run.first_row + run.count ? &run : nullptr;
}

int Batch::span_of(int token) const {
  const auto after = std::ranges::upper_bound(spans, token, {}, &Span::first_row);
  return static_cast<int>(after - spans.begin()) - 1;
}

int Batch::last_key(const Window& window, int token) const {
  const Span& span = spans[span_of(token)];
  int last = std::min(token + window.ahead, span.first_row + span.count - 1);
  if (const Supplied* run = window.blocks ? supplied_at(0, token) : nullptr; run && run->block)
    last = std::max(last, run->first_row + run->count - 1);
  return span.position + last - span.first_row;
}

void Batch::clear(size_t cache_groups) {
  const auto clear_all = [](auto&... lists) { (lists.clear(), ...); };
  clear_all(tokens, spans, wanted, draws, adjustments, masks, supplied, coordinates, pool_starts);
  page_tables.resize(cache_groups);
  for (PageTable& table : page_tables) clear_all(table.origins, table.pages);
}

}  // namespace quern
