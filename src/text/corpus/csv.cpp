// One column of a table, quoted as RFC 4180 says.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "text/corpus/row_parser.h"
#include "text/tokenizer/utf8.h"

namespace quern::corpus {
namespace {

using Cells = std::vector<std::string>;

constexpr int kMostTitleRows = 20;
constexpr size_t kMostCells = 100'000;
// For a table of one column, where commas are text. No line holds it.
constexpr char kNoDelimiter = '\n';

/// The commonest outside quotes.
char delimiter_of(std::string_view header) {
  std::array<int, 256> counts{};
  bool quoted = false;
  for (const uint8_t byte : header) {
    quoted ^= byte == '"';
    if (!quoted) ++counts[byte];
  }
  return std::ranges::max({kNoDelimiter, '\t', ';', ',', '|'}, {},
                          [&](uint8_t byte) { return counts[byte]; });
}

bool is_blank(std::string_view line) {
  return line.find_first_not_of(' ') == std::string_view::npos;
}

size_t filled(const Cells& cells) {
  return std::ranges::count_if(cells, [](const auto& cell) { return !trimmed(cell).empty(); });
}

struct Dialect {
  char delimiter = kNoDelimiter;
  bool spaced = false;  // spaces after a delimiter belong to no cell
};

/// Splits the row that begins with `line`, and takes further lines while a quote is open.
class Splitter {
 public:
  Splitter(LineReader& lines, std::string_view line, Dialect dialect)
      : lines_(lines), first_line_(lines.number()), rest_(line), dialect_(dialect) {}

  Cells split() {
    Cells cells{take_cell()};
    while (!rest_.empty()) {
      if (cells.size() == kMostCells) refuse(fmt::format("has more than {} cells", kMostCells));
      rest_.remove_prefix(1);
      if (dialect_.spaced) skip_spaces();
      cells.push_back(take_cell());
    }
    return cells;
  }

 private:
  std::string take_cell() {
    const std::string_view start = rest_;
    const int64_t line = lines_.number();
    if (skip_spaces(); rest_.starts_with('"')) {
      std::string cell = take_quoted();
      if (skip_spaces(); rest_.empty() || rest_.front() == dialect_.delimiter) return cell;
      if (lines_.number() != line) {
        refuse(
            fmt::format("opens a quote that ends inside a cell on line {}; write a quote in a "
                        "quoted cell as \"\"",
                        lines_.number()));
      }
    }
    // Also a cell that only begins with a quotation.
    const std::string_view cell = start.substr(0, start.find(dialect_.delimiter));
    rest_ = start.substr(cell.size());
    return std::string(cell);
  }

  std::string take_quoted() {
    std::string cell;
    rest_.remove_prefix(1);
    while (true) {
      const size_t quote = rest_.find('"');
      cell += rest_.substr(0, quote);
      if (quote == std::string_view::npos) {
        cell += '\n';
        take_line();
        continue;
      }
      rest_.remove_prefix(quote + 1);
      if (!rest_.starts_with('"')) return cell;
      cell += '"';
      rest_.remove_prefix(1);
    }
  }

  void take_line() {
    const auto line = lines_.next();
    if (!line) refuse("opens a quote that is never closed");
    rest_ = *line;
    further_bytes_ += rest_.size() + 1;
    if (further_bytes_ > kLongestRow) {
      refuse(fmt::format("opens a quote that is not closed within {}, which is the most for a row",
                         format_bytes(kLongestRow)));
    }
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  [[noreturn]] void refuse(std::string_view problem) const { lines_.refuse(first_line_, problem); }

  LineReader& lines_;
  int64_t first_line_;
  std::string_view rest_;  // of the latest line
  Dialect dialect_;
  size_t further_bytes_ = 0;
};

struct Header {
  Dialect dialect;
  size_t columns = 0;
  size_t wanted = 0;
};

/// The header is the first row that names the column. Rows above it are titles only if they are
/// narrower, or else a cell of data could pass for the name.
Header find_header(LineReader& lines, const std::string& column, Tally& skipped) {
  Cells widest;
  for (int rows = 0; rows <= kMostTitleRows;) {
    const auto line = lines.next();
    if (!line) break;
    const int64_t number = lines.number();
    if (!is_blank(*line)) {
      const char delimiter = delimiter_of(*line);
      Cells cells = Splitter(lines, *line, {delimiter}).split();
      if (filled(cells) > filled(widest)) {
        if (const auto wanted = find_column(cells, column, lines)) {
          return {{delimiter, cells[*wanted].starts_with(' ')}, cells.size(), *wanted};
        }
        widest = std::move(cells);
      }
      ++rows;
    }
    skipped.add(number);
  }
  if (widest.empty()) fail(Fault::bad_input, "{} is empty; expected a header", lines.name());
  fail(Fault::bad_input,
       "{} has no column {}; name one with --column (it has {}), or give --format lines for a "
       "text on each line",
       lines.name(), tokenizer::excerpt(column), list_of(widest));
}

class Csv final : public RowParser {
 public:
  Csv(LineReader& lines, Header header) : lines_(lines), header_(header) {}

  std::optional<std::string> parse(std::string_view line) override {
    if (is_blank(line)) return std::nullopt;
    const int64_t number = lines_.number();
    Cells cells = Splitter(lines_, line, header_.dialect).split();
    while (cells.size() > header_.columns && cells.back().empty()) cells.pop_back();
    // Spreadsheets may leave out the last cells, but a lone one is part of a broken row.
    const size_t fewest = std::max(header_.wanted + 1, std::min<size_t>(header_.columns, 2));
    if (cells.size() < fewest || cells.size() > header_.columns) {
      lines_.refuse(number, fmt::format("has {} cell{}, but the header has {}; put quotes around "
                                        "a cell that holds {:?} or a line break",
                                        cells.size(), cells.size() == 1 ? "" : "s", header_.columns,
                                        header_.dialect.delimiter));
    }
    return std::move(cells[header_.wanted]);
  }

 private:
  LineReader& lines_;
  Header header_;
};

}  // namespace

std::unique_ptr<RowParser> parse_csv(LineReader& lines, const std::string& column, Tally& skipped) {
  return std::make_unique<Csv>(lines, find_header(lines, column, skipped));
}

}  // namespace quern::corpus
