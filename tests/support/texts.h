#pragma once

#include <string>
#include <string_view>

namespace quern::testing {

inline std::string repeated(std::string_view unit, size_t times) {
  const size_t size = unit.size() * times;
  std::string text(unit);
  while (text.size() < size) text += text;
  text.resize(size);
  return text;
}

/// With a byte-order mark.
inline std::string utf16(std::u16string_view text, bool big_endian = false) {
  std::string bytes;
  for (const char16_t unit : u"\uFEFF" + std::u16string(text)) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

}  // namespace quern::testing
