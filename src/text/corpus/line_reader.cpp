#include "text/corpus/line_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "text/tokenizer/utf8.h"

namespace quern::corpus {
namespace {

constexpr size_t kBlockBytes = 1 << 16;

}  // namespace

std::optional<std::string_view> LineReader::next() {
  if (std::exchange(put_back_, false)) return line_;
  if (!has_text()) return std::nullopt;
  ++number_;
  line_.clear();
  for (bool ended = false; !ended && has_text();) {
    const std::string_view rest = text_.substr(at_);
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
  if (decoder_.is_utf16()) refuse(number_, "is not valid UTF-16; save the file as UTF-8");
  refuse(number_,
         fmt::format("is not valid UTF-8 at its byte {} (0x{:02X}); save the file as UTF-8",
                     *at + 1, static_cast<uint8_t>(line_[*at])));
}

bool LineReader::has_text() {
  if (at_ == text_.size()) read_block();
  return at_ < text_.size();
}

void LineReader::read_block() {
  block_.resize(kBlockBytes);
  block_.resize(file_.read(block_));
  file_bytes_ += std::ssize(block_);
  text_ = decoder_.decode(block_, block_.size() < kBlockBytes);
  at_ = 0;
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
