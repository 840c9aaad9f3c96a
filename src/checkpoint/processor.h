#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/config.h"

namespace quern {

/// The settings with which a model's publisher prepares media, for "image_processor" or
/// "video_processor". Empty when the model's folder has none.
Config read_processor(const std::filesystem::path& model, std::string_view name);

}  // namespace quern
