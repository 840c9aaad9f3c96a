#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

namespace quern {

/// A file that appears whole or not at all: it is written under another name until `commit`. A
/// pipe or a device is written to directly.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  /// False for a pipe or a terminal.
  bool can_rewrite() const { return std::ftell(file_) >= 0; }
  /// Replaces the first bytes, as the last thing before `commit`.
  void rewrite_start(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::filesystem::path draft_;  // empty once there is nothing to rename or remove
  std::FILE* file_ = nullptr;
};

}  // namespace quern
