#include "text/tokenizer/utf8.h"

#include <fmt/format.h>
#include <utf8proc.h>

namespace quern::tokenizer {

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t code = 0;
    const auto size = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, text.size() - at, &code);
    if (size < 0) return at;
    at += size;
  }
  return std::nullopt;
}

bool is_white_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 60;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

}  // namespace quern::tokenizer
