#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace quern {

/// Opens a GGUF model and translates llama.cpp's keys and tensor names into Hugging Face's.
/// `mmproj` is empty unless the user has named one.
Checkpoint open_gguf(const std::filesystem::path& file, const std::filesystem::path& mmproj);

}  // namespace quern
