#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "checkpoint/config.h"

namespace quern {

struct StoredTensor {
  std::string dtype;  // as the file spells it: "BF16", "U8", ...
  std::vector<int64_t> shape;
  const uint8_t* data = nullptr;
  std::shared_ptr<const MappedFile> file;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// What transformers and diffusers call a model's file, and begin the names of its shards with.
constexpr std::string_view kTransformersStem = "model";
constexpr std::string_view kDiffusersStem = "diffusion_pytorch_model";
constexpr std::array kWeightStems{kTransformersStem, kDiffusersStem};
std::string index_name(std::string_view stem);

bool is_safetensors(const MappedFile& file);

/// The tensors of a folder's model, or of one file and the shards that its index ties to it.
StoredTensors read_safetensors(const std::filesystem::path& path);

/// The strings in one file's header.
Config read_safetensors_metadata(const std::filesystem::path& path);

}  // namespace quern
