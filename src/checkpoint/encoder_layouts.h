// Presents EmbeddingGemma and BERT in one scheme each, whichever container they come in.
//
// Both generations of EmbeddingGemma are described as Gemma 4 is, by a `text_config` with
// `layer_types`, `rope_parameters` and the global layers' heads. There `sliding_window` counts a
// token's own key and those on one side of it, and norms hold their whole gain.
#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf.h"
#include "checkpoint/renaming.h"

namespace quern {

enum class EncoderFamily : uint8_t { none, embedding_gemma, embedding_gemma2, bert };

EncoderFamily encoder_family(const Config& config);

/// For safetensors, whose `encoder_family` is not `none`.
void adapt_encoder(Checkpoint& checkpoint);

bool is_encoder_gguf(const GgufFile& file);
Checkpoint open_encoder_gguf(const std::filesystem::path& path, const std::vector<GgufFile>& parts);

/// GGUF's names for the tensors of both generations.
const Renaming& embedding_gemma_gguf_names();

}  // namespace quern
