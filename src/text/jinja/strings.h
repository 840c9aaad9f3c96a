// Python's string operations. Every byte of a result keeps the provenance that it had.
#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

namespace quern::jinja {

/// The byte offset of `needle`, or Text::kEnd.
size_t find_bytes(std::string_view text, std::string_view needle, size_t from = 0);
/// The last occurrence that lies wholly before the byte offset `end`.
size_t find_last_bytes(std::string_view text, std::string_view needle, size_t end);

/// Takes the given `characters` off one end, or white space when none are given.
Text strip_left(const Text& text, const Value& characters);
Text strip_right(const Text& text, const Value& characters);
Text strip(const Text& text, const Value& characters);

// A negative `limit` is no limit. Without a separator, runs of white space separate.
List split(const Text& text, const Value& separator, int64_t limit);
List split_from_right(const Text& text, const Value& separator, int64_t limit);
List split_lines(const Text& text, bool keep_ends);
List split_characters(const Text& text);
Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit);
Text join(const List& texts, const Text& separator);

enum class Case : uint8_t {
  lower,
  upper,
  sentence,      // str.capitalize
  python_title,  // a word is a run of letters
  jinja_title,   // a word follows white space, a hyphen or an opening bracket
};

Text change_case(const Text& text, Case style);

}  // namespace quern::jinja
