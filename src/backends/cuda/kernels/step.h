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
  const int32_t* origins = nullptr;  // [cache groups, span_capacity], into `pages`
  const int32_t* pages = nullptr;    // every group's table in turn
  int span_capacity = 0;

  QUERN_SHARED int position(int row) const {
    const Span span = spans[span_of_row[row]];
    return span.position + row - span.first_row;
  }
};

}  // namespace quern::cuda
