// The least work that an op must do, against which its time is judged.
#pragma once

#include <functional>
#include <vector>

#include "graph/batch.h"
#include "graph/graph.h"

namespace quern {

struct Cost {
  double bytes = 0;  // of weights and cache read; activations are left out
  double flops = 0;

  Cost operator+(const Cost& other) const { return {bytes + other.bytes, flops + other.flops}; }
};

/// Counts two bytes for each cached number.
Cost cost_of(const Graph& graph, const Op& op, const Batch& batch);

using CostOf = std::function<Cost(const Batch&)>;

/// Some projections of an Experts op, if routing is uniform. It refers to `graph` and `experts`.
CostOf cost_of_parts(const Graph& graph, const op::Experts& experts, std::vector<Projection> parts);

}  // namespace quern
