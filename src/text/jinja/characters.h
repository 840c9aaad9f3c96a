// Python's view of UTF-8 text. A byte that is not valid UTF-8 counts as one character.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace quern::jinja {

struct Character {
  int32_t code;  // U+FFFD for an invalid byte
  size_t size;
};

Character first_character(std::string_view text);
Character last_character(std::string_view text);
size_t count_characters(std::string_view text);
std::string to_utf8(int32_t code);

bool is_space(int32_t code);
bool is_line_break(int32_t code);
bool is_cased(int32_t code);
bool is_printable(int32_t code);

/// May be several characters: ß gives SS.
std::string to_upper(int32_t code);
std::string to_lower(int32_t code);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace quern::jinja
