#pragma once

#include <string>
#include <string_view>

namespace quern::tokenizer {

/// Text that remembers, through normalization, which of its bytes may spell a special token.
class MarkedText {
 public:
  std::string_view view() const { return text_; }
  size_t size() const { return text_.size(); }

  /// Whether all of [begin, end) is trusted.
  bool trusted(size_t begin, size_t end) const {
    return std::string_view(marks_).substr(begin, end - begin).find(kUntrusted) ==
           std::string::npos;
  }

  void append(std::string_view text, bool is_trusted) {
    text_ += text;
    marks_.append(text.size(), is_trusted ? kTrusted : kUntrusted);
  }

  void append(const MarkedText& other, size_t begin, size_t end) {
    text_.append(other.text_, begin, end - begin);
    marks_.append(other.marks_, begin, end - begin);
  }

 private:
  static constexpr char kTrusted = 1;
  static constexpr char kUntrusted = 0;

  std::string text_;
  std::string marks_;  // one for each byte
};

}  // namespace quern::tokenizer
