#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/weight.h"
#include "graph/ops.h"

namespace quern {

/// How many rows a value has in a step.
enum class Rows : uint8_t {
  tokens,  // one for each token
  wanted,  // one for each token whose result is asked for
  one,     // for the whole step, such as a noise level
};

struct Value {
  Rows rows = Rows::tokens;
  int width = 0;
};

/// The keys and values that attention keeps.
struct Cache {
  int kv_heads = 0;
  int head_size = 0;
  int group = 0;           // indexes Graph::cache_groups
  bool elsewhere = false;  // another device keeps it
};

/// Caches that look equally far back share one page table.
struct CacheGroup {
  int behind = Window::kUnbounded;
};

/// A traced network, as plain data. Ops are in an order in which they can run.
struct Graph {
  std::vector<Weight> weights;
  std::vector<Value> values;
  std::vector<Op> ops;
  std::vector<Cache> caches;
  std::vector<CacheGroup> cache_groups;
  ValueId output = 0;
  /// Every span is a whole sequence, so nothing outlasts its op: layers take turns in their caches,
  /// which form one group with no window. Set it before tracing.
  bool whole_sequences = false;
  /// Sums are kept like any other value, not in f32: for networks that are bound by memory, and
  /// whose reference does the same.
  bool rounded_sums = false;
};

/// What an op does, with its fusions and without its layer: "norm+linear[5120x2880]".
std::string describe(const Graph& graph, const Op& op);

}  // namespace quern
