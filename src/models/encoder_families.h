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

/// Fails unless the config's `key` is absent or says `supported`.
void require_setting(const Config& config, const char* key, const std::string& supported);

}  // namespace quern
