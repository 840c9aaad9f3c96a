#include "text/corpus.h"

#include <cctype>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "text/corpus/row_parser.h"

namespace quern {
namespace {

using corpus::LineReader;

class PlainLines final : public corpus::RowParser {
 public:
  std::optional<std::string> parse(std::string_view line) override { return std::string(line); }
};

CorpusFormat format_of(LineReader& lines, bool has_column) {
  std::string extension = std::filesystem::path(lines.name()).extension();
  for (char& letter : extension) {
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  if (extension == ".csv" || extension == ".tsv") return CorpusFormat::csv;
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") {
    return CorpusFormat::json_lines;
  }
  if (extension == ".txt" && !has_column) return CorpusFormat::lines;
  if (const auto first = lines.next()) {
    lines.put_back();
    if (corpus::is_json_object(*first)) return CorpusFormat::json_lines;
  }
  return has_column ? CorpusFormat::csv : CorpusFormat::lines;
}

}  // namespace

std::string read_document(InputFile& file) {
  file.limit_to(kLargestText);
  LineReader lines(file);
  std::string text;
  while (const auto line = lines.next()) text.append(lines.number() > 1 ? "\n" : "").append(*line);
  return text;
}

CorpusReader::CorpusReader(InputFile& file, const CorpusOptions& options)
    : file_(file), lines_(std::make_unique<LineReader>(file)) {
  const std::string column = options.column.value_or("text");
  switch (options.format ? *options.format : format_of(*lines_, options.column.has_value())) {
    case CorpusFormat::csv: parser_ = parse_csv(*lines_, column, skipped_lines_); break;
    case CorpusFormat::json_lines: parser_ = parse_json_lines(*lines_, column); break;
    case CorpusFormat::lines:
      if (options.column) fail(Fault::usage, "--column does not go with --format lines");
      parser_ = std::make_unique<PlainLines>();
  }
}

CorpusReader::~CorpusReader() = default;

std::string CorpusReader::place(int64_t line) const {
  return lines_->place(line);
}

std::optional<CorpusRow> CorpusReader::next() {
  while (const auto line = lines_->next()) {
    const int64_t number = lines_->number();
    if (std::optional<std::string> text = parser_->parse(*line)) {
      if (corpus::trimmed(*text).empty()) empty_rows_.add(number);
      return CorpusRow{std::move(*text), number};
    }
    skipped_lines_.add(number);
  }
  return std::nullopt;
}

int64_t CorpusReader::bytes_read() const {
  return lines_->bytes_read();
}

std::string CorpusReader::note_on(const Tally& tally, std::string_view fact) const {
  return fmt::format("{} {}{}", place(tally.first_line), fact,
                     tally.count > 1 ? fmt::format(" (and {} more)", tally.count - 1) : "");
}

std::vector<std::string> CorpusReader::notes() const {
  std::vector<std::string> notes;
  if (skipped_lines_.count > 0) {
    notes.push_back(note_on(skipped_lines_, "is no row, being blank or above the header"));
  }
  if (empty_rows_.count > 0) notes.push_back(note_on(empty_rows_, "is a row without text"));
  return notes;
}

}  // namespace quern
