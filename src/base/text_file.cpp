#include "base/text_file.h"

#include <array>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/input_file.h"
#include "base/system.h"
#include "base/utf8.h"

namespace quern {
namespace {

constexpr char kInvalid = '\xFF';

bool is_surrogate(char32_t unit, bool low) {
  return (unit & 0xFC00) == (low ? 0xDC00 : 0xD800);
}

}  // namespace

std::string_view TextDecoder::decode(std::string_view block, bool last) {
  if (encoding_ == Encoding::unknown) take_mark(block);
  if (!is_utf16()) return block;
  undecoded_ += block;
  text_.clear();
  const size_t high = encoding_ == Encoding::utf16_big ? 0 : 1;
  const auto unit_at = [&](size_t at) -> char32_t {
    if (at + 2 > undecoded_.size()) return 0;
    return static_cast<uint8_t>(undecoded_[at + high]) << 8 |
           static_cast<uint8_t>(undecoded_[at + 1 - high]);
  };
  size_t at = 0;
  for (; at + (last ? 2 : 4) <= undecoded_.size(); at += 2) {
    const char32_t unit = unit_at(at);
    if (is_surrogate(unit, false) && is_surrogate(unit_at(at + 2), true)) {
      at += 2;
      append_utf8(text_, 0x10000 + ((unit & 0x3FF) << 10 | (unit_at(at) & 0x3FF)));
    } else if (is_surrogate(unit, false) || is_surrogate(unit, true)) {
      text_ += kInvalid;
    } else {
      append_utf8(text_, unit);
    }
  }
  if (last && at < undecoded_.size()) text_ += kInvalid;
  undecoded_.erase(0, last ? undecoded_.size() : at);
  return text_;
}

void TextDecoder::take_mark(std::string_view& block) {
  using Mark = std::pair<std::string_view, Encoding>;
  for (const auto& [mark, encoding] :
       {Mark{"\xEF\xBB\xBF", Encoding::utf8}, Mark{"\xFF\xFE", Encoding::utf16_little},
        Mark{"\xFE\xFF", Encoding::utf16_big}, Mark{"", Encoding::utf8}}) {
    if (!block.starts_with(mark)) continue;
    encoding_ = encoding;
    block.remove_prefix(mark.size());
    return;
  }
}

TextFile::TextFile(std::filesystem::path path, int64_t most_bytes) : file_(std::move(path)) {
  if (std::ssize(file_.text()) > most_bytes) {
    fail(Fault::bad_input, "{} takes {}; expected at most {}", file_.path().string(),
         format_bytes(std::ssize(file_.text())), format_bytes(most_bytes));
  }
  text_ = decoder_.decode(file_.text(), true);
}

std::string read_first_word(const std::filesystem::path& path) {
  std::array<char, 1 << 16> block{};
  const size_t size = InputFile(path.string()).read(block);
  std::string word;
  std::istringstream(std::string(TextDecoder().decode({block.data(), size}, true))) >> word;
  return word;
}

}  // namespace quern
