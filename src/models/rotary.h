#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/trace.h"

namespace quern {

/// The rotation that a checkpoint asks for: plain, linear, Llama 3 or YaRN.
Rotary read_rotary(const Checkpoint& checkpoint, int head_size, double default_base);

}  // namespace quern
