#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace quern {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const uint8_t> bytes() const { return {data_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

 private:
  std::filesystem::path path_;
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

/// Drops part of a MappedFile from this process's resident memory; it is read again on use.
void release_mapped_pages(std::span<const uint8_t> bytes);

}  // namespace quern
