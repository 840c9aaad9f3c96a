// Text as editors and shells save it: UTF-8, or UTF-16 behind a byte-order mark.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/mapped_file.h"

namespace quern {

/// Turns a file's bytes into UTF-8, a block at a time, and drops the mark. It checks nothing:
/// damaged UTF-16 becomes a byte that UTF-8 never has, for the reader to report with its place.
class TextDecoder {
 public:
  /// The result is valid until the next call, and as long as `block` is. The first block must hold
  /// the whole mark.
  std::string_view decode(std::string_view block, bool last);
  bool is_utf16() const { return encoding_ >= Encoding::utf16_little; }

 private:
  enum class Encoding : uint8_t { unknown, utf8, utf16_little, utf16_big };

  void take_mark(std::string_view& block);

  Encoding encoding_ = Encoding::unknown;
  std::string undecoded_;  // a character that the end of a block cut
  std::string text_;
};

/// A whole file as UTF-8.
class TextFile {
 public:
  /// Refuses a file of more than `most_bytes` without reading it.
  TextFile(std::filesystem::path path, int64_t most_bytes);

  const MappedFile& mapped() const { return file_; }
  std::string_view text() const { return text_; }

 private:
  MappedFile file_;
  TextDecoder decoder_;
  std::string_view text_;
};

/// The first word of a small file, such as a key; empty if it has none.
std::string read_first_word(const std::filesystem::path& path);

}  // namespace quern
