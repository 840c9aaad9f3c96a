#include "engine/page_pool.h"

#include <bit>
#include <numeric>

#include "base/error.h"

namespace quern {

PagePool::PagePool(int pages)
    : pages_(pages), buckets_(std::bit_ceil(pages_.size()), kNoPage), free_(pages) {
  // Low pages go first, so that a host backend touches no more memory than it uses.
  std::iota(free_.rbegin(), free_.rend(), 0);
}

PageId PagePool::take() {
  if (!free_.empty()) {
    const PageId page = free_.back();
    free_.pop_back();
    pages_[page].holders = 1;
    return page;
  }
  const PageId page = queues_[queues_[0].oldest == kNoPage ? 1 : 0].oldest;
  if (page == kNoPage) fail(Fault::internal, "the cache has run out of pages");
  hold(page);
  drop_name(page);
  return page;
}

void PagePool::hold(PageId page) {
  Page& state = pages_[page];
  if (state.holders++ > 0) return;
  Queue& queue = queue_of(state);
  (state.older == kNoPage ? queue.oldest : pages_[state.older].newer) = state.newer;
  (state.newer == kNoPage ? queue.newest : pages_[state.newer].older) = state.older;
  --idle_;
}

void PagePool::release(PageId page, bool favour) {
  Page& state = pages_[page];
  state.favoured |= favour && state.named;
  if (--state.holders > 0) return;
  if (!state.named) {
    free_.push_back(page);
    return;
  }
  Queue& queue = queue_of(state);
  state.older = queue.newest;
  state.newer = kNoPage;
  (queue.newest == kNoPage ? queue.oldest : pages_[queue.newest].newer) = page;
  queue.newest = page;
  ++idle_;
}

PageId PagePool::find(const PrefixKey& name) const {
  PageId page = buckets_[bucket_of(name)];
  while (page != kNoPage && pages_[page].name != name) page = pages_[page].same_bucket;
  return page;
}

void PagePool::give_name(PageId page, const PrefixKey& name) {
  Page& state = pages_[page];
  if (const PageId twin = find(name); twin != kNoPage) {
    state.favoured = pages_[twin].favoured;
    hold(twin);
    drop_name(twin);
    release(twin, false);
  }
  PageId& first = buckets_[bucket_of(name)];
  state.name = name;
  state.named = true;
  state.same_bucket = first;
  first = page;
}

void PagePool::drop_name(PageId page) {
  Page& state = pages_[page];
  PageId* link = &buckets_[bucket_of(state.name)];
  while (*link != page) link = &pages_[*link].same_bucket;
  *link = state.same_bucket;
  state.named = false;
  state.favoured = false;
}

}  // namespace quern
