// What the formats of a corpus have in common.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/corpus.h"
#include "text/corpus/line_reader.h"

namespace quern::corpus {

class RowParser {
 public:
  virtual ~RowParser() = default;

  /// The text of the row that begins with the reader's latest line, or null if none does. It may
  /// take further lines.
  virtual std::optional<std::string> parse(std::string_view line) = 0;
};

/// Reads as far as the header, and counts the lines above it in `skipped`.
std::unique_ptr<RowParser> parse_csv(LineReader& lines, const std::string& column, Tally& skipped);
std::unique_ptr<RowParser> parse_json_lines(const LineReader& lines, std::string column);
bool is_json_object(std::string_view line);

/// The place of `wanted` among `names`: of the only equal one, or else of the only one that differs
/// just in letter case and outer spaces. Fails at the latest of `lines` when several qualify.
std::optional<size_t> find_column(std::span<const std::string> names, std::string_view wanted,
                                  const LineReader& lines);
/// The first few, quoted.
std::string list_of(std::span<const std::string> names);

}  // namespace quern::corpus
