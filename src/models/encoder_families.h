#pragma once

#include <optional>

#include "graph/trace.h"
#include "models/encoders.h"

namespace quern {

// Each is given a network with its modules, and adds the rest.
void trace_bert(const Checkpoint& checkpoint, EncoderNetwork& network);
void trace_embedding_gemma(const Checkpoint& checkpoint, EncoderNetwork& network);
void trace_embedding_gemma2(const Checkpoint& checkpoint, EncoderNetwork& network);

/// Pools the last layer's rows, or their projections, and applies the Dense modules.
Tensor sentence_vector(Tensor rows, const SentenceModules& modules,
                       const std::optional<Dense>& projection = {});

}  // namespace quern
