// Tells what a folder or a file holds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace quern {

struct Container {
  enum class Kind : uint8_t { no_weights, safetensors, gguf, metal };

  Kind kind = Kind::no_weights;
  std::filesystem::path path;    // what the format's parser takes
  std::filesystem::path folder;  // where the config and text files lie
};

/// Files are told by their content, and folders by the names in them.
Container find_container(const std::filesystem::path& path);

// These never throw: what cannot be examined counts as absent. Links are followed.
bool is_present(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);

/// Absolute, with no dots and no slash at the end. Links are not followed, since those in the hub's
/// cache lead to nameless blobs.
std::filesystem::path full_path(const std::filesystem::path& path);

/// Whether a config.json describes these weights: those of its folder, or a file that is named as
/// transformers or diffusers would name it.
bool has_own_config(const std::filesystem::path& path);

/// In order of name, without hidden files.
std::vector<std::filesystem::path> files_with_extension(const std::filesystem::path& folder,
                                                        std::string_view extension);

/// Fails unless every file of a model that comes in several is there.
void require_parts(const std::vector<std::filesystem::path>& parts);

}  // namespace quern
