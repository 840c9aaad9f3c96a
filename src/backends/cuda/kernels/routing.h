// Sorting rows by expert for the GEMMs, and summing the experts' results.
#pragma once

#include "backends/cuda/kernels/launch.h"

namespace quern::cuda {

struct Router {
  static constexpr int kMostExperts = 256;
  static constexpr int kMostActive = 16;
  const float* scores = nullptr;  // [rows, experts]
  int experts = 0;
  int active = 1;
  const float* scales = nullptr;  // [experts]
};

/// Consecutive sorted rows that go through one expert.
struct RowBlock {
  int expert;
  int first;
  int count;
};

struct Assignment {
  int expert;
  int place;  // among the expert's rows after `route`; among all sorted rows after `gather`
  float weight;
};

/// The order of an expert's rows varies between runs, but no row's result depends on it.
struct RoutingParams {
  static constexpr int kCounterStride = 8;  // a sector each, so that atomics spread over L2

  Router router;
  RowCount rows;
  Assignment* assignments = nullptr;  // [rows, active]
  int* counters = nullptr;            // zero before `route` and again after `combine`

  Operand input;
  int input_width = 0;
  Operand sorted;  // [rows * active, input_width]
  RowBlock* blocks = nullptr;
  int block_capacity = 0;
  int block_rows = 0;

  Operand results;  // [rows * active, output_width], sorted
  Operand residual;
  Operand output;
  int output_width = 0;
};
void route(const Launch& launch, const RoutingParams& params);
void gather(const Launch& launch, const RoutingParams& params);
void combine(const Launch& launch, const RoutingParams& params);

}  // namespace quern::cuda
