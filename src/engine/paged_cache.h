// Which pages of the KV cache belong to which sequences. The pages themselves are the executor's.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/page_pool.h"
#include "engine/token_chain.h"
#include "graph/batch.h"
#include "graph/program.h"

namespace quern {

/// The pages with which a group never runs out, and has room for `kept_windows` idle windows.
int64_t pool_pages(const CacheGroup& group, int streams, int context, int step_tokens,
                   int kept_windows);

/// One sequence's hold on the cache.
struct Lease {
  struct Holding {
    int first = 0;  // the place in the sequence of `pages[0]`, counted in pages
    std::vector<PageId> pages;

    int end() const { return first + static_cast<int>(pages.size()); }
  };

  int length = 0;       // the positions that steps so far have written
  int named_pages = 0;  // the leading pages that others can find
  std::vector<Holding> groups;
  /// Positions near which a later sequence may part from this one. The window behind each outlasts
  /// the other pages that fall out of reach, as do those behind `resumed` and `parted`.
  std::vector<int> landmarks;
  int resumed = 0;  // see Prefix
  int parted = 0;
};

/// A full page never changes, and is shared by all sequences that agree up to its end. A partial
/// page has one holder at a time. An executor runs steps in order, so a page that one step writes
/// or last reads may be given to the next before either has run. Only `lease` allocates.
class PagedCache {
 public:
  /// How much of a sequence the cache has. It holds until the cache next changes.
  struct Prefix {
    int length = 0;  // in every group, with all that a window there looks back on
    int parted = 0;  // in the groups that do not slide
    PrefixKey tail;  // names the partial page, if `length` ends inside one
  };

  explicit PagedCache(const Program& program);

  int groups() const { return static_cast<int>(groups_.size()); }
  const PagePool& pool(int group) const { return groups_[group].pool; }

  /// An empty lease, for a sequence of at most `longest` positions.
  Lease lease(int longest) const;
  /// The longest prefix of at most `most` positions.
  Prefix find(const TokenChain& chain, int most) const;
  /// Starts an empty lease from a prefix.
  void resume(Lease& lease, const TokenChain& chain, const Prefix& prefix);
  /// Adds a span, and its pages, for the next `count` positions. The caller appends the tokens
  /// afterwards.
  void add_span(Batch& batch, Lease& lease, int count);
  /// Between steps: names the pages that have filled, and lets go of those that are out of reach.
  void settle(Lease& lease, const TokenChain& chain);
  /// Between steps: empties the lease, and leaves its pages for others to find.
  void release(Lease& lease, const TokenChain& chain);

  /// How far the available pages let the sequence go in this step.
  int reach(const Lease& lease) const;
  /// By how many the available pages of a group fall as a sequence goes on to position `end` in
  /// small steps; the second form is for one that has yet to resume.
  int pages_lacking(int group, const Lease& lease, int end) const;
  int pages_lacking(int group, const TokenChain& chain, const Prefix& prefix, int end) const;

 private:
  struct Group {
    int lookback = 0;  // in pages
    PagePool pool;

    int first_needed(int position) const;
    int pages_between(int first_page, int end) const;
    bool is_landmark(const Lease& lease, int place) const;
    void slide(const Lease& lease, Lease::Holding& held);
  };
  /// What a released partial page holds, so that a sequence can take it over for a part of that.
  struct Tail {
    PrefixKey before;
    PrefixKey name;
    int count = 0;
    std::array<uint64_t, kPageSize> labels{};
  };

  void find_tail(const TokenChain& chain, int most, Prefix& prefix) const;
  void leave_tail(const Lease& lease, const TokenChain& chain);

  std::vector<Group> groups_;
  std::vector<Tail> tails_;  // a ring of the latest
  size_t next_tail_ = 0;
};

}  // namespace quern
