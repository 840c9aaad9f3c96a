// Moving floats to and from a slot of either precision. `copy(host, bytes)` crosses the bus.
// `narrow` holds the rows while they are bf16; it is the caller's, so that steps can reuse it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/numeric.h"
#include "graph/program.h"

namespace quern {

template <typename Copy>
void read_slot(const Slot& slot, std::span<float> rows, std::vector<uint16_t>& narrow,
               const Copy& copy) {
  if (slot.precision == Precision::f32) return copy(rows.data(), std::ssize(rows) * 4);
  narrow.resize(rows.size());
  copy(narrow.data(), std::ssize(rows) * 2);
  std::ranges::transform(narrow, rows.begin(), from_bf16);
}

template <typename Copy>
void write_slot(const Slot& slot, std::span<const float> rows, std::vector<uint16_t>& narrow,
                const Copy& copy) {
  if (slot.precision == Precision::f32) return copy(rows.data(), std::ssize(rows) * 4);
  narrow.resize(rows.size());
  std::ranges::transform(rows, narrow.begin(), to_bf16);
  copy(narrow.data(), std::ssize(rows) * 2);
}

}  // namespace quern
