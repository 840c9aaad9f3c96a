// Gemma 4's towers from an mmproj file, with the changes of llama.cpp's converter undone.
#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf.h"

namespace quern {

/// Adds the towers' tensors under Google's names, their settings, and the ids of the media tokens
/// in `model`. The checkpoint must have its `text_config`. A file that is `named` must fit the
/// model. Otherwise one is sought beside it, and if none fits, `tower_refusal` says why.
void add_mmproj(Checkpoint& checkpoint, const GgufFile& model, const std::filesystem::path& named);

}  // namespace quern
