#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/text_assets.h"
#include "base/weight.h"
#include "checkpoint/config.h"

namespace quern {

/// A model's files, mapped and presented in one scheme: Hugging Face's config keys and tensor
/// names. Experts are always `experts.{gate,up,down}_proj.weight`, [experts, out, in], with any
/// `.bias` as [experts, out].
struct Checkpoint {
  std::filesystem::path path;
  std::string format;  // for people: "safetensors", "GGUF", "MLX", ...
  Config config;
  std::map<std::string, Weight, std::less<>> tensors;
  /// The types and shapes of tensors that no Weight can present; only using one is an error.
  std::map<std::string, std::string, std::less<>> unreadable;

  bool has(std::string_view name) const { return tensors.contains(name); }
  /// Fails unless the tensor exists with this shape: [columns], [rows, columns] or all three.
  const Weight& tensor(std::string_view name, const std::vector<int64_t>& shape) const;
};

/// Opens a folder or a file, reading only headers.
Checkpoint open_checkpoint(const std::filesystem::path& path);

/// Reads the vocabulary, template and generation defaults of a folder or a file. It needs no
/// weights.
TextAssets open_text_assets(const std::filesystem::path& path);

}  // namespace quern
