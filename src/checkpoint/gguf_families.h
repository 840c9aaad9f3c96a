#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace quern {

/// Opens a GGUF model and translates llama.cpp's keys and tensor names into Hugging Face's.
Checkpoint open_gguf(const std::filesystem::path& file);

}  // namespace quern
