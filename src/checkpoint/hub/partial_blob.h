#pragma once

#include <openssl/evp.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string_view>

#include "checkpoint/hub/remote.h"

namespace quern::hub {

/// A file on its way to the disk, hashed as it grows.
class PartialBlob {
 public:
  /// Keeps what an earlier download left at `path`.
  PartialBlob(std::filesystem::path path, const RemoteFile& file, const Progress& progress);

  int64_t size() const { return size_; }
  /// Appends what is new of the bytes that belong at `offset`.
  void write(int64_t offset, std::string_view bytes);
  /// Closes the file, and removes it unless it has the expected size and checksum.
  bool finish();

 private:
  void absorb(std::string_view bytes);
  void check_written() const;

  std::filesystem::path path_;
  const RemoteFile& file_;
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest_{EVP_MD_CTX_new(),
                                                                  EVP_MD_CTX_free};
  std::ofstream out_;
  int64_t size_ = 0;
};

}  // namespace quern::hub
