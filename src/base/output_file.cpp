#include "base/output_file.h"

#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "base/error.h"

namespace quern {

namespace fs = std::filesystem;

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = std::fopen(path_.c_str(), "wb");
  } else {
    // Renaming onto a link would replace the link, not its file.
    if (fs::path real = fs::canonical(path_, ignored); !real.empty()) path_ = std::move(real);
    draft_ = fmt::format("{}.{:08x}.part", path_.string(), std::random_device()());
    file_ = std::fopen(draft_.c_str(), "wbx");
  }
  if (file_ == nullptr) fail_to_write();
  // A private file stays private.
  if (fs::is_regular_file(status)) fs::permissions(draft_, status.permissions(), ignored);
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
}

void OutputFile::rewrite_start(std::string_view bytes) {
  if (std::fseek(file_, 0, SEEK_SET) != 0) fail_to_write();
  write(bytes);
}

void OutputFile::commit() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_to_write();
  if (!draft_.empty() && std::rename(draft_.c_str(), path_.c_str()) != 0) fail_to_write();
  draft_.clear();
}

void OutputFile::fail_to_write() const {
  fail(Fault::io, "cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace quern
