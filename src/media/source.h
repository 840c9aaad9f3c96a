#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "media/formats.h"

namespace quern {

/// A picture, a recording or a video, still encoded. Copies share the bytes.
class MediaSource {
 public:
  /// A file, or a pipe that is read to its end.
  explicit MediaSource(const std::filesystem::path& path);
  /// `name` stands for the bytes in messages.
  MediaSource(std::string name, std::string bytes);

  const std::string& name() const { return name_; }
  std::span<const uint8_t> bytes() const { return bytes_; }
  /// Empty unless the bytes are mapped from a file.
  const std::filesystem::path& file() const { return file_; }

  /// Told by the content, never by the name. Fails on anything that quern does not decode.
  const MediaFormat& format() const;

  /// Fails because the content is damaged or cut short.
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  std::string name_;
  std::filesystem::path file_;
  std::shared_ptr<const void> owner_;
  std::span<const uint8_t> bytes_;
};

}  // namespace quern
