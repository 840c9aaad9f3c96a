#pragma once

#include "models/registry.h"

namespace quern {

Network trace_gemma4(const Checkpoint& checkpoint);
Network trace_gpt_oss(const Checkpoint& checkpoint);
Network trace_llama(const Checkpoint& checkpoint);
Network trace_qwen3(const Checkpoint& checkpoint);

/// What Z-Image reads of a prompt; see `trace_features`.
Graph trace_qwen3_features(const Checkpoint& checkpoint);

}  // namespace quern
