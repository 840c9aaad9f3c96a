#pragma once

#include <algorithm>
#include <variant>

#include "backends/cpu/kernels.h"
#include "graph/backend.h"

namespace quern::cpu {

/// All that decides how a program is laid out and how much memory it takes.
struct Setup {
  const Program& program;
  const Kernels& kernels;
  int threads;
  bool keep_f32;
  CacheFormat cache;
  bool lock_weights = false;

  const Graph& graph() const { return program.graph; }

  Layout layout(WeightId id) const {
    const Weight& weight = graph().weights[id];
    Layout layout{kernels.lanes, static_cast<int>(weight.columns)};
    const Type type = weight.encoding.type;
    if (!is_float(type)) layout.scheme = scheme_of(weight.encoding);
    if (type == Type::f16 || (type == Type::f32 && keep_f32)) layout.float_type = type;
    return layout;
  }

  /// The most rows that a step gives a value.
  int64_t most_rows(ValueId value) const {
    int rows = 0;
    for (const Plan& plan : program.plans)
      rows = std::max(rows, plan.bucket.rows(graph().values[value].rows));
    return rows;
  }

  /// The largest `measure(op)` among the graph's ops of one kind, or 0.
  template <typename Kind, typename Measure>
  int64_t largest(const Measure& measure) const {
    int64_t most = 0;
    for (const Op& op : graph().ops) {
      if (const auto* typed = std::get_if<Kind>(&op))
        most = std::max<int64_t>(most, measure(*typed));
    }
    return most;
  }
};

}  // namespace quern::cpu
