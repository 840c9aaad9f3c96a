#pragma once

#include <cstdint>

#include "graph/batch.h"

namespace quern::cuda {

struct StepCounts {
  int tokens;
  int wanted;
  int spans;
};

/// A Batch in device memory, at addresses that are fixed for each plan.
struct Step {
  const StepCounts* counts = nullptr;
  const int32_t* tokens = nullptr;
  const int32_t* span_of_row = nullptr;
  const Span* spans = nullptr;
  const int32_t* wanted = nullptr;
  const Draw* draws = nullptr;
  // Null unless the graph reads them.
  const int32_t* pool_starts = nullptr;
  const int32_t* coordinates = nullptr;  // [tokens, kAxes]
  // For a supplied row, the last row of its block, or itself. For others, -1.
  const int32_t* supplied_until = nullptr;

  const int32_t* origins = nullptr;  // [cache groups, span_capacity], into `pages`
  const int32_t* pages = nullptr;    // every group's table in turn
  int span_capacity = 0;

  QUERN_SHARED int position(int row) const {
    const Span span = spans[span_of_row[row]];
    return span.position + row - span.first_row;
  }

  QUERN_SHARED int last_key(const Window& window, const Span& span, int row) const {
    const int span_end = span.first_row + span.count - 1;
    int last = row + window.ahead < span_end ? row + window.ahead : span_end;
    if (window.blocks && supplied_until != nullptr && supplied_until[row] > last)
      last = supplied_until[row];
    return span.position + last - span.first_row;
  }
};

}  // namespace quern::cuda
