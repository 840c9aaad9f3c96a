// The white space that replies have around their tags.
#pragma once

#include <algorithm>
#include <string_view>

namespace quern {

constexpr std::string_view kSpace = " \t\r\n";

inline size_t leading_space(std::string_view text) {
  return std::min(text.find_first_not_of(kSpace), text.size());
}

inline std::string_view trim_start(std::string_view text) {
  return text.substr(leading_space(text));
}

inline std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

inline std::string_view trimmed(std::string_view text) {
  return trim_start(trim_end(text));
}

/// Where `tag` begins, or may once more text has come. Its only < is its first byte.
inline size_t possible_tag(std::string_view text, std::string_view tag) {
  if (const size_t whole = text.find(tag); whole != std::string_view::npos) return whole;
  const size_t last = std::min(text.rfind('<'), text.size());
  return tag.starts_with(text.substr(last)) ? last : text.size();
}

}  // namespace quern
