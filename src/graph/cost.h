// The least work that an op must do, against which its time is judged.
#pragma once

#include "graph/batch.h"
#include "graph/graph.h"

namespace quern {

struct Cost {
  double bytes = 0;  // of weights and cache read; activations are left out
  double flops = 0;

  Cost operator+(const Cost& other) const { return {bytes + other.bytes, flops + other.flops}; }
};

/// One projection of an Experts op, if routing is uniform.
Cost cost_of(const Graph& graph, const op::Experts& experts, const Projection& projection,
             const Batch& batch);

/// Counts two bytes for each cached number.
Cost cost_of(const Graph& graph, const Op& op, const Batch& batch);

}  // namespace quern
