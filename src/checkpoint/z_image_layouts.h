// Z-Image's transformer and text encoder, from each kind of file.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/pipeline.h"

namespace quern {

/// A tensor that tells the text encoder from the other networks, whatever comes before its name.
constexpr std::string_view kTextEncoderLandmark = "embed_tokens.weight";

/// Whether these bare tensors are the transformer's, or those of an add-on that is refused by name.
bool is_z_image(const Checkpoint& file);

/// `file` has bare tensors, and diffusers' config if there is one.
Checkpoint present_transformer(const Checkpoint& file, const std::vector<Lora>& loras);

/// Qwen3 from a folder, a GGUF, or a safetensors file without a config.
Checkpoint open_text_encoder(const std::filesystem::path& path);

}  // namespace quern
