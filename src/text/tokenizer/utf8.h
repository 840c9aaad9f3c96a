// Walking UTF-8. All but `find_invalid_utf8` take text that is known to be valid.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/utf8.h"

namespace quern::tokenizer {

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

inline bool begins_character(char byte) {
  return (byte & 0xC0) != 0x80;
}

inline Character character_at(std::string_view text, size_t at) {
  const auto lead = static_cast<uint8_t>(text[at]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = std::countl_one(lead);
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[at + i] & 0x3F);
  return {code, size};
}

/// The character that ends at `end`.
inline Character character_before(std::string_view text, size_t end) {
  size_t at = end - 1;
  while (!begins_character(text[at])) --at;
  return character_at(text, at);
}

/// The offset of the first byte that is not part of a valid character.
std::optional<size_t> find_invalid_utf8(std::string_view text);

struct CodeRange {
  char32_t first;
  char32_t last;
};

/// `ranges` must be in order.
inline bool is_within(std::span<const CodeRange> ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return range != ranges.end() && range->first <= code;
}

/// Unicode's White_Space property.
bool is_white_space(char32_t code);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Text from a file, quoted for a one-line message.
std::string excerpt(std::string_view text);

}  // namespace quern::tokenizer
