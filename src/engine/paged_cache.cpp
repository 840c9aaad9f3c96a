#include "engine/paged_cache.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"

namespace quern {

int64_t pool_pages(const CacheGroup& group, int streams, int context, int step_tokens) {
  const int64_t whole = ceil_div<int64_t>(context, kPageSize);
  // A window and a span may each end inside a page.
  const int64_t window = ceil_div(group.behind, kPageSize) + 2;
  return std::min(streams * whole, streams * window + step_tokens / kPageSize);
}

int PagedCache::Group::first_in_reach(int position) const {
  return std::max(position - behind, 0) / kPageSize;
}

PagedCache::PagedCache(const Program& program, int context)
    : groups_(program.graph.cache_groups.size()), lengths_(program.capacity.spans) {
  for (size_t index = 0; index < groups_.size(); ++index) {
    Group& group = groups_[index];
    const int pool = program.capacity.pages[index];
    group.behind = program.graph.cache_groups[index].behind;
    // Low pages go first, so that a host backend touches no more memory than it uses.
    group.free.resize(pool);
    std::iota(group.free.rbegin(), group.free.rend(), 0);
    group.streams.resize(lengths_.size());
    for (Holding& held : group.streams) {
      held.pages.reserve(std::min(pool, ceil_div(context, kPageSize)));
    }
  }
}

void PagedCache::begin_step(Batch& batch) {
  batch.clear(groups_.size());
  for (Group& group : groups_) {
    for (size_t stream = 0; stream < lengths_.size(); ++stream) {
      Holding& held = group.streams[stream];
      const int passed = group.first_in_reach(lengths_[stream]) - held.first;
      group.free.insert(group.free.end(), held.pages.begin(), held.pages.begin() + passed);
      held.pages.erase(held.pages.begin(), held.pages.begin() + passed);
      held.first += passed;
    }
  }
}

void PagedCache::add_span(Batch& batch, int stream, int count) {
  batch.spans.push_back(
      {.first_row = batch.rows(Rows::tokens), .count = count, .position = lengths_[stream]});
  lengths_[stream] += count;
  const int end = ceil_div(lengths_[stream], kPageSize);
  for (size_t index = 0; index < groups_.size(); ++index) {
    Group& group = groups_[index];
    Holding& held = group.streams[stream];
    while (held.first + std::ssize(held.pages) < end) {
      if (group.free.empty()) fail(Fault::internal, "cache group {} has run out of pages", index);
      held.pages.push_back(group.free.back());
      group.free.pop_back();
    }
    PageTable& table = batch.page_tables[index];
    table.origins.push_back(static_cast<int32_t>(table.pages.size()) - held.first);
    table.pages.insert(table.pages.end(), held.pages.begin(), held.pages.end());
  }
}

bool PagedCache::can_rewind(int stream, int length) const {
  return length == 0 || std::ranges::all_of(groups_, [&](const Group& group) {
           return group.streams[stream].first <= group.first_in_reach(length);
         });
}

void PagedCache::rewind(int stream, int length) {
  for (Group& group : groups_) {
    Holding& held = group.streams[stream];
    if (length == 0) held.first = 0;
    while (held.first + std::ssize(held.pages) > ceil_div(length, kPageSize)) {
      group.free.push_back(held.pages.back());
      held.pages.pop_back();
    }
  }
  lengths_[stream] = length;
}

}  // namespace quern
