#pragma once

#include "graph/program.h"

namespace quern {

/// Gives each value of `plan.ops` a slot, reusing the space of values that are no longer read, and
/// sets `plan.arena_bytes`. Values that need not be f32 are kept in `activations`.
void assign_slots(const Graph& graph, Precision activations, Plan& plan);

}  // namespace quern
