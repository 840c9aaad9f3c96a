// Device memory for the parts of a batch that do not travel in its StepInput.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "graph/program.h"

namespace quern {

inline int vocabulary_of(const Program& program) {
  return program.graph.values[program.graph.output].width;
}

/// Enough for a mask on every draw.
inline int64_t most_mask_words(const Program& program) {
  return int64_t{program.most_rows(Rows::wanted)} * mask_words(vocabulary_of(program));
}

/// Where the rows for one Supply op go.
struct Port {
  uint8_t* rows;  // each at its token's place
  int64_t row_bytes;
};

/// `memory` is like a Carver.
template <typename Memory>
std::vector<Port> take_ports(const Program& program, Memory& memory) {
  std::vector<Port> ports;
  for (const Op& op : program.graph.ops) {
    const auto* supply = std::get_if<op::Supply>(&op);
    if (supply == nullptr) continue;
    const Value& value = program.graph.values[supply->output];
    const int64_t row_bytes = int64_t{value.width} * (supply->element == Element::f32 ? 4 : 1);
    ports.push_back({memory.take(row_bytes * program.most_rows(value.rows)), row_bytes});
  }
  return ports;
}

}  // namespace quern
