#pragma once

#include <cstdint>

#include "backends/cpu/layout.h"
#include "base/weight.h"

namespace quern::cpu {

/// Writes the panel that starts at `first_row` of one matrix into zeroed memory.
void repack_panel(const Weight& weight, int64_t matrix, int64_t first_row, const Layout& layout,
                  uint8_t* panel);

/// What a product with the repacked matrix must be multiplied by.
float repacked_multiplier(const Encoding& encoding);

}  // namespace quern::cpu
