// The GGUF container. It knows no model family.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "base/weight.h"
#include "checkpoint/config.h"

namespace quern {

class HeaderReader;

/// The header of one file.
class GgufFile {
 public:
  explicit GgufFile(const std::filesystem::path& path);

  /// Every key that is not an array.
  const Config& metadata() const { return metadata_; }

  // Arrays are decoded on request, and are empty when absent.
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<float> floats(std::string_view key) const;
  std::vector<int32_t> integers(std::string_view key) const;
  std::vector<bool> flags(std::string_view key) const;

  int64_t tensor_count() const { return tensor_count_; }
  /// This file's tensors, under their stored names. Refuses the types that quern cannot read.
  std::vector<Weight> weights() const;

 private:
  enum class ValueType : uint32_t;
  struct Array {
    ValueType type{};
    int64_t count = 0;
    int64_t position = 0;
  };

  void read_entry(HeaderReader& reader);
  Config::Value read_scalar(HeaderReader& reader, ValueType type, std::string_view key) const;
  template <typename T, typename Stored>
  std::vector<T> read_array(std::string_view key, std::string_view expected) const;

  std::shared_ptr<const MappedFile> file_;
  Config metadata_;
  std::map<std::string, Array, std::less<>> arrays_;
  int64_t tensor_count_ = 0;
  int64_t tensor_table_ = 0;  // its position in the file
};

bool is_gguf(const MappedFile& file);

/// All the files of the model that `file` belongs to, going by names like `-00002-of-00003.gguf`.
std::vector<std::filesystem::path> gguf_parts(const std::filesystem::path& file);

/// Every part of a model in order, given any of them. The first holds the metadata.
std::vector<GgufFile> open_gguf_parts(const std::filesystem::path& file);

/// The number by which GGUF knows a type.
uint32_t gguf_type_id(Type type);

}  // namespace quern
