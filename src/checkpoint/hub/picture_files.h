// Which of a repository's files make up a picture model, one of its parts, or a LoRA.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub.h"
#include "checkpoint/hub/selection.h"

namespace quern::hub {

/// The files that there should be, whether listed or not.
struct PictureFiles {
  FileNames settings;  // small files, among them the indexes that name the shards
  FileNames weights;   // complete only once the settings are in the folder
  std::string entry;   // the file to open, or empty for the folder
};

/// Nothing unless the repository is a diffusers pipeline or ComfyUI's Z-Image, or a LoRA is needed.
std::optional<PictureFiles> picture_files(const ModelName& name, Need need, const FileNames& files,
                                          const std::filesystem::path& folder);

}  // namespace quern::hub
