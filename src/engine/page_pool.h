// The pages of one cache group: who holds them, what they contain, and which to give up next.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/token_chain.h"

namespace quern {

using PageId = int32_t;
constexpr PageId kNoPage = -1;

/// A page is held, by any number of sequences; or idle, when none holds it but it has a name by
/// which one may find it; or free. Allocates only when it is built.
class PagePool {
 public:
  explicit PagePool(int pages);

  int held() const { return static_cast<int>(pages_.size()) - available(); }
  int idle() const { return idle_; }
  int free() const { return static_cast<int>(free_.size()); }
  int available() const { return free() + idle_; }
  bool is_held(PageId page) const { return pages_[page].holders > 0; }

  /// Holds a nameless page, of which there must be one available: a free one, or else the longest
  /// idle of those that are not favoured, or else of the rest.
  PageId take();
  void hold(PageId page);
  /// A page stays favoured as long as it has its name.
  void release(PageId page, bool favour);

  PageId find(const PrefixKey& name) const;
  /// `page` must be held and nameless. Another page that has the name loses it.
  void give_name(PageId page, const PrefixKey& name);
  /// `page` must be held and have a name.
  void drop_name(PageId page);

 private:
  struct Page {
    PrefixKey name;
    int32_t holders = 0;
    PageId same_bucket = kNoPage;  // the next in its bucket
    PageId older = kNoPage;        // its neighbours in a queue
    PageId newer = kNoPage;
    bool named = false;
    bool favoured = false;
  };
  struct Queue {
    PageId oldest = kNoPage;
    PageId newest = kNoPage;
  };

  size_t bucket_of(const PrefixKey& name) const { return name.low & (buckets_.size() - 1); }
  Queue& queue_of(const Page& page) { return queues_[page.favoured ? 1 : 0]; }

  std::vector<Page> pages_;
  std::vector<PageId> buckets_;  // a hash table of the named pages
  std::vector<PageId> free_;
  std::array<Queue, 2> queues_;  // the idle pages: the others, then the favoured
  int idle_ = 0;
};

}  // namespace quern
