#include "graph/batch.h"

#include <algorithm>

namespace quern {

int Batch::span_of(int token) const {
  const auto after = std::ranges::upper_bound(spans, token, {}, &Span::first_row);
  return static_cast<int>(after - spans.begin()) - 1;
}

int Batch::last_key(const Window& window, int token) const {
  const Span& span = spans[span_of(token)];
  int last = std::min(token + window.ahead, span.first_row + span.count - 1);
  if (window.blocks) {
    const auto after = std::ranges::upper_bound(supplied, token, {}, &Supplied::first_row);
    if (after != supplied.begin() && after[-1].block)
      last = std::max(last, after[-1].first_row + after[-1].count - 1);
  }
  return span.position + last - span.first_row;
}

}  // namespace quern
