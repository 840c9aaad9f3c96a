#include "engine/paged_cache.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/numeric.h"

namespace quern {
namespace {

// A window and a span may each end inside a page.
constexpr int kWindowMargin = 2;
constexpr int kTailsForAStream = 4;

int lookback_of(const CacheGroup& group) {
  return ceil_div(group.behind, kPageSize);
}

PrefixKey name_of(const TokenChain& chain, int place) {
  return chain.key((place + 1) * kPageSize);
}

// A step may have been given a token that is still being drawn.
int known_length(const Lease& lease, const TokenChain& chain) {
  return std::min(lease.length, chain.size());
}

}  // namespace

int64_t pool_pages(const CacheGroup& group, int streams, int context, int step_tokens,
                   int kept_windows) {
  const int64_t whole = ceil_div<int64_t>(context, kPageSize);
  const int64_t window = lookback_of(group) + kWindowMargin;
  return std::min(streams * whole, (streams + kept_windows) * window + step_tokens / kPageSize);
}

// It serves every position in the page, so that a sequence can always resume from the page's start.
int PagedCache::Group::first_needed(int position) const {
  return std::max(position / kPageSize - lookback, 0);
}

int PagedCache::Group::pages_between(int first_page, int end) const {
  return std::min(ceil_div(end, kPageSize) - first_page, lookback + kWindowMargin);
}

bool PagedCache::Group::is_landmark(const Lease& lease, int place) const {
  const auto looks_back = [&](int position) {
    return first_needed(position) <= place && place < position / kPageSize;
  };
  return looks_back(lease.resumed) || looks_back(lease.parted) ||
         std::ranges::any_of(lease.landmarks, looks_back);
}

void PagedCache::Group::slide(const Lease& lease, Lease::Holding& held) {
  const int passed = first_needed(lease.length) - held.first;
  for (int index = 0; index < passed; ++index) {
    pool.release(held.pages[index], is_landmark(lease, held.first + index));
  }
  held.pages.erase(held.pages.begin(), held.pages.begin() + passed);
  held.first += passed;
}

PagedCache::PagedCache(const Program& program)
    : tails_(static_cast<size_t>(program.capacity.spans) * kTailsForAStream) {
  for (const CacheGroup& group : program.graph.cache_groups) {
    groups_.push_back({lookback_of(group), PagePool(program.capacity.pages[groups_.size()])});
  }
}

Lease PagedCache::lease(int longest) const {
  Lease made{.groups = std::vector<Lease::Holding>(groups_.size())};
  for (Lease::Holding& held : made.groups) held.pages.reserve(ceil_div(longest, kPageSize));
  return made;
}

PagedCache::Prefix PagedCache::find(const TokenChain& chain, int most) const {
  Prefix prefix;
  int clear = 0;  // a prefix of fewer pages looks back on one that is missing
  for (int pages = 1; pages <= most / kPageSize; ++pages) {
    for (const Group& group : groups_) {
      if (group.pool.find(name_of(chain, pages - 1)) != kNoPage) continue;
      clear = std::max(clear, pages + group.lookback);
    }
    if (clear > lookback_of(CacheGroup{})) break;  // a group that does not slide has a gap
    prefix.parted = pages * kPageSize;
    if (pages >= clear) prefix.length = prefix.parted;
  }
  find_tail(chain, most, prefix);
  return prefix;
}

void PagedCache::find_tail(const TokenChain& chain, int most, Prefix& prefix) const {
  const int start = prefix.length;
  const PrefixKey before = chain.key(start);
  for (const Tail& tail : tails_) {
    if (tail.before != before) continue;
    const int limit = std::min(start + tail.count, most);
    int end = start;
    while (end < limit && tail.labels[end - start] == chain.label(end)) ++end;
    const auto has_it = [&](const Group& group) { return group.pool.find(tail.name) != kNoPage; };
    if (end <= prefix.length || !std::ranges::all_of(groups_, has_it)) continue;
    prefix.length = end;
    prefix.tail = tail.name;
  }
}

void PagedCache::resume(Lease& lease, const TokenChain& chain, const Prefix& prefix) {
  lease.length = lease.resumed = prefix.length;
  lease.parted = prefix.parted;
  lease.named_pages = prefix.length / kPageSize;
  for (size_t index = 0; index < groups_.size(); ++index) {
    PagePool& pool = groups_[index].pool;
    Lease::Holding& held = lease.groups[index];
    const auto hold = [&](const PrefixKey& name) {
      pool.hold(held.pages.emplace_back(pool.find(name)));
    };
    held.first = groups_[index].first_needed(prefix.length);
    while (held.end() < lease.named_pages) hold(name_of(chain, held.end()));
    if (prefix.length % kPageSize == 0) continue;
    hold(prefix.tail);
    pool.drop_name(held.pages.back());
  }
}

void PagedCache::add_span(Batch& batch, Lease& lease, int count) {
  batch.spans.push_back(
      {.first_row = batch.rows(Rows::tokens), .count = count, .position = lease.length});
  const int end = ceil_div(lease.length + count, kPageSize);
  for (size_t index = 0; index < groups_.size(); ++index) {
    Lease::Holding& held = lease.groups[index];
    groups_[index].slide(lease, held);
    while (held.end() < end) held.pages.push_back(groups_[index].pool.take());
    PageTable& table = batch.page_tables[index];
    table.origins.push_back(static_cast<int32_t>(table.pages.size()) - held.first);
    table.pages.insert(table.pages.end(), held.pages.begin(), held.pages.end());
  }
  lease.length += count;
}

void PagedCache::settle(Lease& lease, const TokenChain& chain) {
  const int full_pages = known_length(lease, chain) / kPageSize;
  for (size_t index = 0; index < groups_.size(); ++index) {
    Lease::Holding& held = lease.groups[index];
    for (int place = std::max(lease.named_pages, held.first); place < full_pages; ++place) {
      groups_[index].pool.give_name(held.pages[place - held.first], name_of(chain, place));
    }
    groups_[index].slide(lease, held);
  }
  lease.named_pages = full_pages;
}

void PagedCache::release(Lease& lease, const TokenChain& chain) {
  lease.length = known_length(lease, chain);
  settle(lease, chain);
  if (lease.length % kPageSize != 0) leave_tail(lease, chain);
  for (size_t index = 0; index < groups_.size(); ++index) {
    Lease::Holding& held = lease.groups[index];
    // The last are given up first, since a page is of no use without those before it.
    for (const PageId page : held.pages | std::views::reverse) {
      groups_[index].pool.release(page, true);
    }
    held.pages.clear();
    held.first = 0;
  }
  lease.length = lease.named_pages = 0;
}

void PagedCache::leave_tail(const Lease& lease, const TokenChain& chain) {
  const int start = lease.named_pages * kPageSize;
  Tail& tail = tails_[next_tail_++ % tails_.size()];
  tail = {chain.key(start), chain.key(lease.length), lease.length - start};
  for (int slot = 0; slot < tail.count; ++slot) tail.labels[slot] = chain.label(start + slot);
  for (size_t index = 0; index < groups_.size(); ++index) {
    const Lease::Holding& held = lease.groups[index];
    groups_[index].pool.give_name(held.pages[lease.named_pages - held.first], tail.name);
  }
}

int PagedCache::reach(const Lease& lease) const {
  int pages = std::numeric_limits<int>::max() / kPageSize;
  for (int group = 0; group < groups(); ++group) {
    pages = std::min(pages, lease.groups[group].end() + pool(group).available());
  }
  return pages * kPageSize;
}

int PagedCache::pages_lacking(int group, const Lease& lease, int end) const {
  const Lease::Holding& held = lease.groups[group];
  const int needed = groups_[group].pages_between(held.first, end);
  return std::max(needed - static_cast<int>(held.pages.size()), 0);
}

int PagedCache::pages_lacking(int group, const TokenChain& chain, const Prefix& prefix,
                              int end) const {
  const int first = groups_[group].first_needed(prefix.length);
  int lacking = groups_[group].pages_between(first, end);
  for (int place = first; place < prefix.length / kPageSize; ++place) {
    if (pool(group).is_held(pool(group).find(name_of(chain, place)))) --lacking;
  }
  return lacking;
}

}  // namespace quern
