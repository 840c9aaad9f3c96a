#pragma once

#include <cstdint>
#include <span>

#include "base/encoding.h"

namespace quern {

/// Encodes a row as floats, Q8_0 or Q4_0. It must consist of whole blocks.
void write_row(Type type, std::span<const float> values, uint8_t* out);

}  // namespace quern
