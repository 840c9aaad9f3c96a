#include "text/corpus/line_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "text/tokenizer/utf8.h"

namespace quern::corpus {
namespace {

constexpr size_t kBlockBytes = 1 << 16;
// Stands for damaged UTF-16, so that the damage is reported with its line.
constexpr char kInvalid = '\xFF';

bool is_surrogate(char32_t unit, bool low) {
  return (unit & 0xFC00) == (low ? 0xDC00 : 0xD800);
}

}  // namespace

std::optional<std::string_view> LineReader::next() {
  if (std::exchange(put_back_, false)) return line_;
  if (!has_text()) return std::nullopt;
  ++number_;
  line_.clear();
  for (bool ended = false; !ended && has_text();) {
    const std::string_view rest = std::string_view(text_).substr(at_);
    const size_t end =
        endings_ == Endings::line_feed ? rest.find('\n') : rest.find_first_of("\r\n");
    ended = end != std::string_view::npos;
    line_ += rest.substr(0, end);
    at_ += ended ? end + 1 : rest.size();
    if (line_.size() > kLongestRow) {
      refuse(number_, fmt::format("is longer than {}, which is the most for a row; split it",
                                  format_bytes(kLongestRow)));
    }
    if (ended) finish_line(rest[end]);
  }
  if (line_.ends_with('\r')) line_.pop_back();
  check_line();
  return line_;
}

void LineReader::finish_line(char ending) {
  const bool both = ending == '\r' && has_text() && text_[at_] == '\n';
  if (both) ++at_;
  if (endings_ != Endings::unknown) return;
  endings_ = ending == '\n' || both ? Endings::line_feed : Endings::any;
}

void LineReader::check_line() const {
  if (line_.find('\0') != std::string::npos) {
    refuse(number_,
           "has a zero byte, as binary files and UTF-16 without a byte-order mark do; "
           "save the file as text in UTF-8");
  }
  const auto at = tokenizer::find_invalid_utf8(line_);
  if (!at) return;
  if (encoding_ != Encoding::utf8) refuse(number_, "is not valid UTF-16; save the file as UTF-8");
  refuse(number_,
         fmt::format("is not valid UTF-8 at its byte {} (0x{:02X}); save the file as UTF-8",
                     *at + 1, static_cast<uint8_t>(line_[*at])));
}

bool LineReader::has_text() {
  if (at_ == text_.size()) read_block();
  return at_ < text_.size();
}

void LineReader::read_block() {
  const size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const size_t count = file_.read(std::span(raw_).subspan(kept));
  raw_.resize(kept + count);
  if (file_bytes_ == 0) take_byte_order_mark();
  file_bytes_ += static_cast<int64_t>(count);
  text_.clear();
  at_ = 0;
  if (encoding_ == Encoding::utf8) {
    std::swap(raw_, text_);
  } else {
    decode_utf16(count < kBlockBytes);
  }
}

void LineReader::take_byte_order_mark() {
  using Mark = std::pair<std::string_view, Encoding>;
  for (const auto& [mark, encoding] :
       {Mark{"\xEF\xBB\xBF", Encoding::utf8}, Mark{"\xFF\xFE", Encoding::utf16_little},
        Mark{"\xFE\xFF", Encoding::utf16_big}}) {
    if (!raw_.starts_with(mark)) continue;
    encoding_ = encoding;
    raw_.erase(0, mark.size());
    return;
  }
}

// A character that the block cuts stays in `raw_`.
void LineReader::decode_utf16(bool last) {
  const size_t high = encoding_ == Encoding::utf16_big ? 0 : 1;
  const auto unit_at = [&](size_t at) -> char32_t {
    if (at + 2 > raw_.size()) return 0;
    return static_cast<uint8_t>(raw_[at + high]) << 8 | static_cast<uint8_t>(raw_[at + 1 - high]);
  };
  size_t at = 0;
  for (; at + (last ? 2 : 4) <= raw_.size(); at += 2) {
    const char32_t unit = unit_at(at);
    if (is_surrogate(unit, false) && is_surrogate(unit_at(at + 2), true)) {
      at += 2;
      tokenizer::append_utf8(text_, 0x10000 + ((unit & 0x3FF) << 10 | (unit_at(at) & 0x3FF)));
    } else if (is_surrogate(unit, false) || is_surrogate(unit, true)) {
      text_ += kInvalid;
    } else {
      tokenizer::append_utf8(text_, unit);
    }
  }
  if (last && at < raw_.size()) text_ += kInvalid;
  raw_.erase(0, last ? raw_.size() : at);
}

int64_t LineReader::bytes_read() const {
  return std::max<int64_t>(file_bytes_ - static_cast<int64_t>(text_.size() - at_), 0);
}

std::string LineReader::place(int64_t line) const {
  return fmt::format("line {} of {}", line, name());
}

void LineReader::refuse(int64_t line, std::string_view problem) const {
  fail(Fault::bad_input, "{} {}", place(line), problem);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace quern::corpus
