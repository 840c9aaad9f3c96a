#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text_assets.h"
#include "text/jinja/characters.h"

namespace quern::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kNowhere = std::string_view::npos;
bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_word_byte(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Every line ending becomes \n, and one at the very end is dropped.
std::string with_plain_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text(next_opening());
      if (rest_.empty()) break;
      if (const size_t size = bare_tag_size(rest_, "raw")) {
        read_raw(size);
      } else if (rest_.starts_with("{#")) {
        skip_comment();
      } else {
        read_tag();
      }
    }
    emit(Kind::end, "the end of the template");
    return std::move(tokens_);
  }

 private:
  /// The length of `{% word ` at the start of `text`, when only the tag's closing follows; else 0.
  static size_t bare_tag_size(std::string_view text, std::string_view word) {
    if (!text.starts_with("{%")) return 0;
    std::string_view rest = without_leading_space(text.substr(opening_size(text)));
    if (!rest.starts_with(word)) return 0;
    rest = without_leading_space(rest.substr(word.size()));
    return closes(rest, "%}") ? text.size() - rest.size() : 0;
  }

  static bool starts_with_sign(std::string_view text) {
    return text.starts_with('-') || text.starts_with('+');
  }

  static size_t opening_size(std::string_view tag) { return 2 + starts_with_sign(tag.substr(2)); }

  static bool closes(std::string_view text, std::string_view closing) {
    return text.substr(starts_with_sign(text)).starts_with(closing);
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.size() - without_leading_space(rest_).size()); }

  void emit(Kind kind, std::string_view spelling, Value value = {}) {
    tokens_.push_back({kind, line_, std::string(spelling), std::move(value)});
  }

  size_t next_opening() const {
    for (size_t at = rest_.find('{'); at < rest_.size() - 1; at = rest_.find('{', at + 1)) {
      if (std::string_view("{%#").find(rest_[at + 1]) != kNowhere) return at;
    }
    return rest_.size();
  }

  /// Reads up to a tag, less the white space that the tag takes away.
  void read_text(size_t size) {
    const bool starts_line = rest_.size() == source_.size() || rest_.data()[-1] == '\n';
    std::string_view text = take(size);
    const std::string_view sign = rest_.empty() ? "+" : rest_.substr(2, 1);
    if (sign == "-") {
      text = without_trailing_space(text);
    } else if (sign != "+" && !rest_.starts_with("{{")) {
      const size_t line = text.rfind('\n') + 1;
      const bool only_indent = without_leading_space(text.substr(line)).empty();
      if (only_indent && (line > 0 || starts_line)) text = text.substr(0, line);
    }
    if (!text.empty()) emit(Kind::text, "text", Text(text));
  }

  void read_closing(bool trims_newline) {
    const char sign = take(2 + starts_with_sign(rest_)).front();
    if (sign == '-') skip_space();
    if (sign != '+' && trims_newline && rest_.starts_with('\n')) take(1);
  }

  void skip_comment() {
    take(opening_size(rest_));
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail_syntax(line_, "a comment is never closed");
    take(end - (end > 0 && starts_with_sign(rest_.substr(end - 1))));
    read_closing(true);
  }

  void read_raw(size_t tag_size) {
    take(tag_size);
    read_closing(false);
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      if (const size_t size = bare_tag_size(rest_.substr(at), "endraw")) {
        read_text(at);
        take(size);
        return read_closing(true);
      }
    }
    fail_syntax(line_, "expected 'endraw'");
  }

  void read_tag() {
    const bool is_output = rest_.starts_with("{{");
    const std::string_view closing = is_output ? "}}" : "%}";
    const int first_line = line_;
    emit(is_output ? Kind::begin_output : Kind::begin_tag, take(opening_size(rest_)));
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !closes(rest_, closing); skip_space()) {
      if (rest_.empty()) fail_syntax(first_line, fmt::format("expected '{}'", closing));
      read_token();
    }
    emit(Kind::close, closing);
    read_closing(!is_output);
  }

  void read_token() {
    const char first = rest_.front();
    if (first == '"' || first == '\'') return read_string();
    if (is_digit(first)) return read_number();
    if (!is_word_byte(first)) return read_symbol();
    emit(Kind::word, take(std::ranges::find_if_not(rest_, is_word_byte) - rest_.begin()));
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(Kind::symbol, take(2));
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_.front()) == kNowhere) {
      fail_syntax(line_, fmt::format("unexpected character U+{:04X}", first_character(rest_).code));
    }
    open_braces_ += rest_.starts_with('{') - rest_.starts_with('}');
    emit(Kind::symbol, take(1));
  }

  /// Takes `prefix` and the digits after it, if there are any. Underscores group digits.
  bool read_digits(std::string_view prefix, std::string& number) {
    if (!rest_.starts_with(prefix) || rest_.size() == prefix.size()) return false;
    if (!is_digit(rest_[prefix.size()])) return false;
    for (const char c : take(rest_.find_first_not_of("0123456789_", prefix.size()))) {
      if (c != '_') number += c;
    }
    return true;
  }

  void read_number() {
    const bool is_index = tokens_.back().spelling == ".";  // as in rows.0.1
    std::string number;
    read_digits("", number);
    const size_t whole = number.size();
    if (!is_index) {
      read_digits(".", number);
      for (const std::string_view exponent : {"e", "e+", "e-", "E", "E+", "E-"}) {
        if (read_digits(exponent, number)) break;
      }
    }
    emit(Kind::literal, number,
         number.size() == whole ? parse<int64_t>(number) : parse<double>(number));
  }

  template <typename Number>
  Value parse(std::string_view digits) const {
    Number number{};
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
      fail_syntax(line_, "a number does not fit 64 bits");
    }
    return number;
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    for (std::string_view next = take(1); next != quote; next = take(1)) {
      if (next.empty()) fail_syntax(first_line, "a string is never closed");
      text += next == "\\" ? read_escape() : std::string(next);
    }
    emit(Kind::literal, "a string", Text(text));
  }

  /// What follows a backslash, by Python's rules: an unknown escape keeps its backslash.
  std::string read_escape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const std::string_view octal = rest_.substr(0, 3);
    if (const size_t size = std::min(octal.find_first_not_of("01234567"), octal.size())) {
      return read_code(size, 8);
    }
    const std::string_view letter = take(1);
    if (letter.empty() || letter == "\n") return {};
    if (letter == "x") return read_code(2, 16);
    if (letter == "u") return read_code(4, 16);
    if (letter == "U") return read_code(8, 16);
    const size_t index = kLetters.find(letter);
    return index == kNowhere ? "\\" + std::string(letter) : std::string(1, kMeanings[index]);
  }

  std::string read_code(size_t size, int base) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const bool is_character = code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF);
    if (static_cast<size_t>(end - digits.data()) != size || !is_character) {
      fail_syntax(line_, "a string has a malformed escape");
    }
    return to_utf8(static_cast<int32_t>(code));
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  int open_braces_ = 0;  // }} inside a dict does not close the tag
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (std::ssize(source) > kLargestTemplate) {
    fail(Fault::bad_input, "the chat template has {} bytes, and the limit is {}", source.size(),
         kLargestTemplate);
  }
  const std::string plain = with_plain_newlines(source);
  return Lexer(plain).run();
}

void fail_syntax(int line, std::string_view problem) {
  fail(Fault::bad_input, "chat template, line {}: {}", line, problem);
}

}  // namespace quern::jinja
