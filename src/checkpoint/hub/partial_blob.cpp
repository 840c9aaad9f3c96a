#include "checkpoint/hub/partial_blob.h"

#include <fmt/ranges.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string>

#include "base/error.h"

namespace quern::hub {

PartialBlob::PartialBlob(std::filesystem::path path, const RemoteFile& file,
                         const Progress& progress)
    : path_(std::move(path)), file_(file) {
  const bool git_object = file.blob.size() == 40;
  if (!digest_ ||
      EVP_DigestInit_ex(digest_.get(), git_object ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail(Fault::io, "cannot check {}: OpenSSL refuses to hash it", file.path);
  }
  if (git_object) {
    const std::string header = fmt::format("blob {}", file.size);
    EVP_DigestUpdate(digest_.get(), header.c_str(), header.size() + 1);  // with its NUL
  }

  std::ifstream earlier(path_, std::ios::binary);
  std::string buffer(1 << 20, '\0');
  while (size_ <= file.size && earlier.read(buffer.data(), std::ssize(buffer)).gcount() > 0) {
    absorb({buffer.data(), static_cast<size_t>(earlier.gcount())});
    if (progress) progress("downloading " + file.path, std::min(size_, file.size), file.size);
  }
  out_.open(path_, std::ios::binary | std::ios::app);
  check_written();
}

void PartialBlob::write(int64_t offset, std::string_view bytes) {
  if (offset > size_ || offset + std::ssize(bytes) > file_.size) {
    fail(Fault::io, "{}: the server sent bytes {} to {} with {} of {} received; try again later",
         file_.path, offset, offset + std::ssize(bytes), size_, file_.size);
  }
  bytes.remove_prefix(std::min(size_ - offset, std::ssize(bytes)));
  out_ << bytes;
  check_written();
  absorb(bytes);
}

bool PartialBlob::finish() {
  out_.close();
  check_written();
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  unsigned length = 0;
  EVP_DigestFinal_ex(digest_.get(), sum.data(), &length);
  const bool intact =
      size_ == file_.size &&
      fmt::format("{:02x}", fmt::join(sum.begin(), sum.begin() + length, "")) == file_.blob;
  if (!intact) std::filesystem::remove(path_);
  return intact;
}

void PartialBlob::absorb(std::string_view bytes) {
  EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
  size_ += std::ssize(bytes);
}

void PartialBlob::check_written() const {
  if (!out_) fail(Fault::io, "cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace quern::hub
