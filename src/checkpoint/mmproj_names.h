// What a file's name says about an mmproj, the file in which GGUF keeps a model's towers.
#pragma once

#include <filesystem>
#include <vector>

namespace quern {

bool is_mmproj_name(const std::filesystem::path& file);

/// The mmproj files among `files`, the likeliest for `model` first: those that share the most words
/// with its name, and then the most exact type.
std::vector<std::filesystem::path> rank_mmprojs(const std::filesystem::path& model,
                                                std::vector<std::filesystem::path> files);

}  // namespace quern
