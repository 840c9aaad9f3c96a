#include "text/jinja/strings.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/characters.h"

namespace quern::jinja {
namespace {

bool is_stripped(Character character, const Value& characters) {
  spend(1);
  if (!characters.is_given()) return is_space(character.code);
  return find_bytes(characters.text().view(), to_utf8(character.code)) != Text::kEnd;
}

std::string_view checked_separator(const Value& separator) {
  if (separator.text().empty()) fail(Fault::bad_input, "cannot split at an empty separator");
  return separator.text().view();
}

size_t skip_space(const Text& text, size_t offset) {
  return text.size() - without_leading_space(text.view().substr(offset)).size();
}

List split_words(const Text& text, int64_t limit) {
  List words;
  for (size_t begin = skip_space(text, 0); begin < text.size(); --limit) {
    size_t end = limit == 0 ? text.size() : begin;
    while (end < text.size()) {
      const Character next = first_character(text.view().substr(end));
      if (is_space(next.code)) break;
      end += next.size;
    }
    spend((end - begin) / 4);
    push(words, text.slice(begin, end));
    begin = skip_space(text, end);
  }
  return words;
}

Text reversed(const Text& text) {
  List characters = split_characters(text);
  std::ranges::reverse(characters);
  return join(characters, Text());
}

/// `previous` is the character before, or -1 at the start.
bool takes_capital(Case style, int32_t previous) {
  switch (style) {
    case Case::lower: return false;
    case Case::upper: return true;
    case Case::sentence: return previous < 0;
    case Case::python_title: return previous < 0 || !is_cased(previous);
    case Case::jinja_title:
      return previous < 0 || is_space(previous) ||
             std::u32string_view(U"-({[<").find(previous) != Text::kEnd;
  }
  return false;
}

}  // namespace

size_t find_bytes(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from <= text.size() ? from : Text::kEnd;
  // Each candidate is paid for, because the worst case is quadratic.
  while (from < text.size()) {
    const size_t candidate = std::min(text.find(needle.front(), from), text.size());
    spend_bytes(candidate - from + needle.size());
    if (text.substr(candidate).starts_with(needle)) return candidate;
    from = candidate + 1;
  }
  return Text::kEnd;
}

size_t find_last_bytes(std::string_view text, std::string_view needle, size_t end) {
  for (text = text.substr(0, end); !text.ends_with(needle); text.remove_suffix(1)) {
    if (text.empty()) return Text::kEnd;
    spend_bytes(needle.size());
  }
  return text.size() - needle.size();
}

Text strip_left(const Text& text, const Value& characters) {
  std::string_view rest = text.view();
  while (!rest.empty() && is_stripped(first_character(rest), characters)) {
    rest.remove_prefix(first_character(rest).size);
  }
  return text.slice(text.size() - rest.size());
}

Text strip_right(const Text& text, const Value& characters) {
  std::string_view rest = text.view();
  while (!rest.empty() && is_stripped(last_character(rest), characters)) {
    rest.remove_suffix(last_character(rest).size);
  }
  return text.slice(0, rest.size());
}

Text strip(const Text& text, const Value& characters) {
  return strip_left(strip_right(text, characters), characters);
}

List split(const Text& text, const Value& separator, int64_t limit) {
  limit = std::max<int64_t>(limit, -1);
  if (!separator.is_given()) return split_words(text, limit);
  const std::string_view needle = checked_separator(separator);
  List parts;
  for (size_t begin = 0;; --limit) {
    const size_t end = limit == 0 ? Text::kEnd : find_bytes(text.view(), needle, begin);
    push(parts, text.slice(begin, end));
    if (end == Text::kEnd) return parts;
    begin = end + needle.size();
  }
}

List split_from_right(const Text& text, const Value& separator, int64_t limit) {
  limit = std::max<int64_t>(limit, -1);
  List parts;
  if (separator.is_given()) {
    const std::string_view needle = checked_separator(separator);
    for (size_t end = text.size(); end != Text::kEnd; --limit) {
      const size_t found = limit == 0 ? Text::kEnd : find_last_bytes(text.view(), needle, end);
      push(parts, text.slice(found == Text::kEnd ? 0 : found + needle.size(), end));
      end = found;
    }
  } else {
    for (const Value& word : split_words(reversed(text), limit)) push(parts, reversed(word.text()));
  }
  std::ranges::reverse(parts);
  return parts;
}

List split_lines(const Text& text, bool keep_ends) {
  spend(text.size() / 8);
  List lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.view().substr(at);
    const Character character = first_character(rest);
    const size_t next = at + (rest.starts_with("\r\n") ? 2 : character.size);
    if (is_line_break(character.code)) {
      push(lines, text.slice(begin, keep_ends ? next : at));
      begin = next;
    }
    at = next;
  }
  if (begin < text.size()) push(lines, text.slice(begin));
  return lines;
}

List split_characters(const Text& text) {
  List characters;
  for (size_t at = 0; at < text.size();) {
    const size_t next = at + first_character(text.view().substr(at)).size;
    push(characters, text.slice(at, next));
    at = next;
  }
  return characters;
}

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit) {
  Text result;
  size_t copied = 0;
  size_t from = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t found = find_bytes(text.view(), old.view(), from);
    if (found == Text::kEnd) break;
    spend(1);
    result.append(text, copied, found);
    result.append(replacement);
    copied = found + old.size();
    // The empty string occurs once before each character and once at the end.
    from = copied + (old.empty() ? first_character(text.view().substr(copied)).size : 0);
  }
  result.append(text, copied);
  return result;
}

Text join(const List& texts, const Text& separator) {
  spend(texts.size());
  Text result;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (i > 0) result.append(separator);
    result.append(texts[i].text());
  }
  return result;
}

Text change_case(const Text& text, Case style) {
  Text result;
  int32_t previous = -1;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = first_character(text.view().substr(at));
    result.append(takes_capital(style, previous) ? to_upper(code) : to_lower(code),
                  text.trusted_at(at));
    previous = code;
    at += size;
  }
  return result;
}

}  // namespace quern::jinja
