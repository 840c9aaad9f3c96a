#pragma once

#include <cstdint>

#include "graph/batch.h"

namespace quern {

struct StepCounts {
  int tokens;
  int wanted;
  int spans;
  int one = 1;  // the rows of a value that is for the whole step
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
  const int32_t* coordinates = nullptr;     // [tokens, kAxes]
  const int32_t* supplied_ports = nullptr;  // a bit for each port that supplies the row
  const int32_t* block_ends = nullptr;      // the last row of the row's block, or -1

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
    if (window.blocks && block_ends != nullptr && block_ends[row] > last) last = block_ends[row];
    return span.position + last - span.first_row;
  }
};

}  // namespace quern
