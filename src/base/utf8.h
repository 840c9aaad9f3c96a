#pragma once

#include <string>

namespace quern {

/// `code` is at most U+10FFFF.
inline void append_utf8(std::string& text, char32_t code) {
  const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  const char32_t lead = following == 0 ? 0 : 0xFF80 >> following;
  text += static_cast<char>(lead | code >> (6 * following));
  for (int shift = 6 * (following - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80 | (code >> shift & 0x3F));
  }
}

}  // namespace quern
