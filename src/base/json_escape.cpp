#include "base/json_escape.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <iterator>

namespace quern {
namespace {

bool needs_escape(char c) {
  return static_cast<uint8_t>(c) < 0x20 || c == '"' || c == '\\';
}

void append_escape(std::string& json, char c) {
  constexpr std::string_view kCharacters = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  if (const size_t index = kCharacters.find(c); index != std::string_view::npos) {
    json += {'\\', kLetters[index]};
  } else {
    fmt::format_to(std::back_inserter(json), "\\u{:04x}", static_cast<int>(c));
  }
}

}  // namespace

void append_json_escaped(std::string& json, std::string_view text) {
  while (true) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    json += text.substr(0, plain);
    if (plain == text.size()) return;
    append_escape(json, text[plain]);
    text.remove_prefix(plain + 1);
  }
}

std::string json_escaped(std::string_view text) {
  std::string json;
  append_json_escaped(json, text);
  return json;
}

}  // namespace quern
