#pragma once

#include "checkpoint/checkpoint.h"

namespace quern {

/// Presents the large float matrices as `type`, Q8_0 or Q4_0. No weight is read: rows are packed
/// when a backend asks for them.
void quantize(Checkpoint& checkpoint, Type type);

}  // namespace quern
