// Which of a repository's files make up a model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/hub/json.h"
#include "checkpoint/safetensors.h"

namespace quern::hub {

inline constexpr char kConfig[] = "config.json";
inline constexpr char kTokenizer[] = "tokenizer.json";
inline constexpr char kTokenizerConfig[] = "tokenizer_config.json";

/// `owner/name[:variant]`.
struct ModelName {
  std::string repository;
  std::string variant;
};
std::optional<ModelName> parse_model_name(std::string_view text);

/// One GGUF model, in one file or split.
struct GgufVariant {
  std::string name;                // the quantization, or the stem when that does not tell it apart
  std::string stem;                // the path without its part number and extension
  std::string quantization;        // in upper case; empty when the name has none
  std::vector<std::string> parts;  // all that there should be, whether listed or not
};
std::vector<GgufVariant> gguf_variants(const FileNames& files);

/// The one variant that `wanted` picks, or the default when that is empty.
std::optional<GgufVariant> find_variant(const std::string& wanted, const FileNames& files);
/// The same, but a miss is an error that lists the choices.
GgufVariant choose_variant(const ModelName& name, const FileNames& files);

/// The file with the variant's towers, or none.
FileNames mmproj_files(const GgufVariant& variant, const FileNames& files);

/// Whether `name` means a GGUF file rather than the folder.
bool means_gguf(const ModelName& name, const FileNames& files);

/// The small files that come with safetensors: config, vocabulary, template, processor, shard
/// index, and the modules of sentence-transformers.
FileNames companion_files(const FileNames& files);

/// The safetensors that there should be, whether listed or not. The companion files must be in
/// `folder` already.
FileNames safetensors_files(const FileNames& files, const std::filesystem::path& folder,
                            std::string_view stem = kTransformersStem);

}  // namespace quern::hub
