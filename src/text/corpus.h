// Files of text: a corpus, read a row at a time, or one document.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/input_file.h"

namespace quern {

namespace corpus {
class LineReader;
class RowParser;
}  // namespace corpus

enum class CorpusFormat : uint8_t { lines, json_lines, csv };

struct CorpusOptions {
  std::optional<CorpusFormat> format;  // otherwise told by the file's name, or its first line
  std::optional<std::string> column;   // of a table or of JSON objects; otherwise "text"
};

struct CorpusRow {
  std::string text;  // valid UTF-8, with a line feed for each line break
  int64_t line = 0;  // where the row begins, from 1
};

/// A prompt or a schema, as valid UTF-8 with a line feed between its lines and none after the last.
std::string read_document(InputFile& file);

/// Counts the rows or lines of some kind, for a note to the user.
struct Tally {
  int64_t count = 0;
  int64_t first_line = 0;

  void add(int64_t line) {
    if (count++ == 0) first_line = line;
  }
};

/// Holds one row at a time. In plain text every line is a row, even an empty one; in the other
/// formats a blank line is none. Errors name the line.
class CorpusReader {
 public:
  /// Reads as far as the header. `file` must outlive the reader.
  CorpusReader(InputFile& file, const CorpusOptions& options);
  ~CorpusReader();

  InputFile& file() const { return file_; }
  /// "line 12 of corpus.txt".
  std::string place(int64_t line) const;

  /// Null after the last row.
  std::optional<CorpusRow> next();
  /// How far into the file the rows so far reach, roughly.
  int64_t bytes_read() const;
  /// States a fact about the tally's first line, and counts the others.
  std::string note_on(const Tally& tally, std::string_view fact) const;
  /// What could make a user miscount the rows so far, a line each.
  std::vector<std::string> notes() const;

 private:
  InputFile& file_;
  std::unique_ptr<corpus::LineReader> lines_;
  std::unique_ptr<corpus::RowParser> parser_;
  Tally empty_rows_;
  Tally skipped_lines_;
};

}  // namespace quern
