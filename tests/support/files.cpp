#include "support/files.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/mapped_file.h"

namespace quern::testing {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "quern-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail(Fault::io, "cannot create {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::filesystem::path& name,
                                             std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string read_file(const std::filesystem::path& path) {
  return std::string(MappedFile(path).text());
}

}  // namespace quern::testing
