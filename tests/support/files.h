// Tests run in the root of the checkout, so `tests/fixtures/...` is a relative path.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace quern::testing {

/// A new folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// Creates a file, and the folders above it.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

}  // namespace quern::testing
