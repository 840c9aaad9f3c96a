#include "text/jinja/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/jinja/budget.h"

namespace quern::jinja {
namespace {

constexpr Character kInvalidByte{0xFFFD, 1};

}  // namespace

Character first_character(std::string_view text) {
  int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? Character{code, static_cast<size_t>(size)} : kInvalidByte;
}

Character last_character(std::string_view text) {
  for (size_t size = std::min<size_t>(4, text.size()); size > 0; --size) {
    const Character last = first_character(text.substr(text.size() - size));
    if (last.size == size) return last;
  }
  return kInvalidByte;
}

size_t count_characters(std::string_view text) {
  spend(text.size() / 8);
  size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_character(text).size);
  return count;
}

std::string to_utf8(int32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_space(int32_t code) {
  return code == '\t' || code == 0x1F || is_line_break(code) ||
         utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_cased(int32_t code) {
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool is_printable(int32_t code) {
  // The separator and control categories come last, from Zs on.
  const auto category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string to_upper(int32_t code) {
  if (utf8proc_category(code) != UTF8PROC_CATEGORY_LL) return to_utf8(utf8proc_toupper(code));
  // utf8proc's upper case is one to one; its case folding knows the letters that expand.
  std::array<int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  std::string upper;
  for (int i = 0; i < count; ++i) upper += to_utf8(utf8proc_toupper(folded.at(i)));
  return upper;
}

std::string to_lower(int32_t code) {
  return code == 0x130 ? "i\u0307" : to_utf8(utf8proc_tolower(code));
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code)) {
    spend(1);
    text.remove_prefix(first_character(text).size);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) {
    spend(1);
    text.remove_suffix(last_character(text).size);
  }
  return text;
}

}  // namespace quern::jinja
