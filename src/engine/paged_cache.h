// Which pages of the KV cache belong to which stream. The pages themselves are the executor's.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/batch.h"
#include "graph/program.h"

namespace quern {

/// The pages with which a group never runs out.
int64_t pool_pages(const CacheGroup& group, int streams, int context, int step_tokens);

/// An executor runs steps in order, so a page that one step last reads may be given to the next
/// before either has run. Allocates only when it is built.
class PagedCache {
 public:
  PagedCache(const Program& program, int context);

  /// The positions of `stream` that steps so far have written.
  int length(int stream) const { return lengths_[stream]; }
  int free_pages(int group) const { return static_cast<int>(groups_[group].free.size()); }

  /// Empties `batch` for a new step, and frees the pages that the last one left out of reach.
  void begin_step(Batch& batch);
  /// Adds a span, and its pages, for the next `count` positions of `stream`. The caller appends the
  /// tokens afterwards.
  void add_span(Batch& batch, int stream, int count);

  /// Whether every window still holds what position `length` looks back on.
  bool can_rewind(int stream, int length) const;
  /// Forgets the positions from `length` on. Rewinding to 0 is always possible.
  void rewind(int stream, int length);

 private:
  struct Holding {
    int first = 0;  // the place in the sequence of `pages[0]`, counted in pages
    std::vector<int32_t> pages;
  };
  struct Group {
    int behind = 0;
    std::vector<int32_t> free;
    std::vector<Holding> streams;

    int first_in_reach(int position) const;
  };

  std::vector<Group> groups_;
  std::vector<int> lengths_;
};

}  // namespace quern
