#include "server/http/message.h"

#include <algorithm>
#include <charconv>

namespace quern::http {

std::optional<std::string_view> Request::header(std::string_view name) const {
  for (const Header& field : headers) {
    if (equal_ignoring_case(field.name, name)) return field.value;
  }
  return std::nullopt;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t at = 0; at < target.size(); ++at) {
    auto byte = static_cast<unsigned char>(target[at]);
    if (byte == '%' && at + 2 < target.size()) {
      const char* digits = &target[at + 1];
      unsigned char escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        at += 2;
      }
    }
    path += static_cast<char>(byte);
  }
  return path;
}

}  // namespace quern::http
