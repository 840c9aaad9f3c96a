#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/input_file.h"
#include "base/text_file.h"

namespace quern::corpus {

/// Bounds the memory that a row takes.
constexpr size_t kLongestRow = 16'000'000;

/// The lines of a file in UTF-8, or in UTF-16 with a byte-order mark, as valid UTF-8. A line ends
/// with LF or CRLF; a lone CR ends one only if the first line ends so.
class LineReader {
 public:
  explicit LineReader(InputFile& file) : file_(file) {}

  const std::string& name() const { return file_.name(); }
  /// Without its ending, and valid until the next call. Null after the last line.
  std::optional<std::string_view> next();
  /// Makes `next` give its latest line again.
  void put_back() { put_back_ = true; }
  /// Of the latest line, from 1.
  int64_t number() const { return number_; }
  int64_t bytes_read() const;

  /// "line 12 of corpus.txt".
  std::string place(int64_t line) const;
  /// Fails with a message that goes on from the line's place.
  [[noreturn]] void refuse(int64_t line, std::string_view problem) const;

 private:
  enum class Endings : uint8_t { unknown, line_feed, any };

  bool has_text();
  void read_block();
  void finish_line(char ending);
  void check_line() const;

  InputFile& file_;
  TextDecoder decoder_;
  Endings endings_ = Endings::unknown;
  std::string block_;
  std::string_view text_;  // the block, decoded; lines have been taken up to `at_`
  size_t at_ = 0;
  std::string line_;
  int64_t number_ = 0;
  int64_t file_bytes_ = 0;
  bool put_back_ = false;
};

/// Without the spaces and tabs at its ends.
std::string_view trimmed(std::string_view text);

}  // namespace quern::corpus
