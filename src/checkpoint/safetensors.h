#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mapped_file.h"

namespace quern {

struct StoredTensor {
  std::string dtype;  // as the file spells it: "BF16", "U8", ...
  std::vector<int64_t> shape;
  const uint8_t* data = nullptr;
  std::shared_ptr<const MappedFile> file;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

bool is_safetensors(const MappedFile& file);

/// The tensors of a folder's model, or of one file and the shards that its index ties to it.
StoredTensors read_safetensors(const std::filesystem::path& path);

}  // namespace quern
