#include "text/json_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>

#include "text/chat/utf8_stream.h"
#include "text/tokenizer/utf8.h"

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

void append_valid_text(std::string& json, std::string_view text) {
  json += '"';
  while (true) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    json += text.substr(0, plain);
    if (plain == text.size()) break;
    append_escape(json, text[plain]);
    text.remove_prefix(plain + 1);
  }
  json += '"';
}

}  // namespace

void append_json(std::string& json, std::string_view text) {
  if (!tokenizer::find_invalid_utf8(text)) return append_valid_text(json, text);
  Utf8Stream repair;
  const std::string whole = repair.push(text);
  append_valid_text(json, whole + repair.finish());
}

void append_json(std::string& json, double number) {
  json += std::isfinite(number) ? fmt::format("{:.9g}", number) : "null";
}

void append_json(std::string& json, float number) {
  json += std::isfinite(number) ? fmt::to_string(number) : "null";
}

void append_json(std::string& json, const JsonObject& object) {
  json += object.text();
}

JsonObject& JsonObject::add_all(const JsonObject& other) {
  if (other.empty()) return *this;
  reopen();
  text_.append(other.text_, 1);
  return *this;
}

void JsonObject::reopen() {
  const bool first = empty();
  text_.pop_back();
  if (!first) text_ += ", ";
}

}  // namespace quern
