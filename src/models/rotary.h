#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/trace.h"

namespace quern {

/// The rotation that a checkpoint asks for: plain, linear, Llama 3, YaRN or proportional.
Rotary read_rotary(const Checkpoint& checkpoint, int head_size, double default_base);

/// The same for a config that has one for each kind of layer, such as "full_attention".
Rotary read_layer_rotary(const Checkpoint& checkpoint, const Config& config,
                         const std::string& kind, int head_size);

}  // namespace quern
