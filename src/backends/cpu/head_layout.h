// How one cached head lies in one page.
//
// First come its keys, as panels with a row for each slot, and then its values, as panels with a
// column for each slot. So both halves of attention are matrix products.
//
// In bf16 these are the panels of layout.h. In q8 a panel is [column][row] of signed bytes, and
// each run of one token's key or value has a bf16 scale. The keys' scales follow their panels as
// [run][slot], and the values' likewise.
#pragma once

#include "backends/cpu/layout.h"
#include "graph/batch.h"

namespace quern::cpu {

/// Places are in bytes from the head's start.
struct HeadLayout {
  int size = 0;
  int panel_rows = 0;
  bool q8 = false;

  int padded_size() const { return round_up(size, panel_rows); }

  /// The panel whose first row is `slot`.
  int keys_at(int slot) const { return slot * round_up(size, 2) * element_bytes(); }
  /// The scales of the run that holds an element of the keys.
  int key_scales_at(int element) const {
    return keys_at(kPageSize) + element / kRun * kScaleRowBytes;
  }
  /// The panel whose first row is that element of the values.
  int values_at(int element) const {
    return key_scales_at(0) + scale_bytes() + element * kPageSize * element_bytes();
  }
  int value_scales_at(int element) const {
    return values_at(padded_size()) + element / kRun * kScaleRowBytes;
  }
  int bytes() const { return value_scales_at(0) + scale_bytes(); }

  /// A partial result is [weighted sum of values][a vector of weights' sums][largest score,
  /// padded].
  int partial_floats() const { return padded_size() + panel_rows; }
  int total_index() const { return padded_size(); }
  int largest_index() const { return padded_size() + panel_rows / 2; }

 private:
  static constexpr int kScaleRowBytes = kPageSize * sizeof(uint16_t);

  int element_bytes() const { return q8 ? 1 : 2; }
  int scale_bytes() const { return q8 ? ceil_div(size, kRun) * kScaleRowBytes : 0; }
};

}  // namespace quern::cpu
