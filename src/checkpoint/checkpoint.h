#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text_assets.h"
#include "base/weight.h"
#include "checkpoint/config.h"

namespace quern {

/// A model's files, mapped and presented in one scheme: Hugging Face's config keys and tensor
/// names. Experts are always `experts.{gate,up,down}_proj.weight`, [experts, out, in], with any
/// `.bias` as [experts, out]. Towers are laid out as in Google's files, with a convolution as
/// [out, in * taps].
struct Checkpoint {
  std::filesystem::path path;
  std::string format;  // for people: "safetensors", "GGUF", "MLX", ...
  Config config;
  std::map<std::string, Weight, std::less<>> tensors;
  /// The types and shapes of tensors that no Weight can present; only using one is an error.
  std::map<std::string, std::string, std::less<>> unreadable;
  /// For a model that keeps its towers in another file: why it has none, and what to do about it.
  std::string tower_refusal;

  bool has(std::string_view name) const { return tensors.contains(name); }
  /// Fails unless the tensor exists with this shape: [columns], [rows, columns] or all three.
  const Weight& tensor(std::string_view name, const std::vector<int64_t>& shape) const;
};

struct OpenOptions {
  std::filesystem::path mmproj;  // the towers of a GGUF model; by default, those beside it
  std::optional<Type> quantize;  // Q8_0 or Q4_0, for the large matrices that are stored as floats
};

/// Opens a folder or a file, reading only its headers and a few vectors.
Checkpoint open_checkpoint(const std::filesystem::path& path, const OpenOptions& options = {});

/// Reads the vocabulary, template and generation defaults of a folder or a file. It needs no
/// weights.
TextAssets open_text_assets(const std::filesystem::path& path);

}  // namespace quern
