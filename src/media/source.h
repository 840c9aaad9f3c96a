#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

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
  /// Fails because it is another kind of media than `wanted`.
  [[noreturn]] void refuse_as(std::string_view wanted) const;

 private:
  void hold(std::string bytes);

  std::string name_;
  std::filesystem::path file_;
  std::shared_ptr<const void> owner_;
  std::span<const uint8_t> bytes_;
};

constexpr const char* kCutShort = "it is cut short";

/// A position in a source, for libraries that read through callbacks. A mapped file leaves this
/// process's memory as it is read.
class SourceCursor {
 public:
  /// The source must outlive the cursor.
  explicit SourceCursor(const MediaSource& source) : source_(source) {}

  /// Gives fewer than `size` bytes only at the end.
  size_t read(void* bytes, size_t size);
  int64_t position() const { return position_; }
  /// Stops at either end.
  void seek(int64_t position);

 private:
  const MediaSource& source_;
  int64_t position_ = 0;
  size_t resident_ = 0;
};

}  // namespace quern
