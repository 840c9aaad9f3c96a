#include "text/json_writer.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json_escape.h"
#include "text/chat/utf8_stream.h"
#include "text/tokenizer/utf8.h"

namespace quern {
namespace {

void append_valid_text(std::string& json, std::string_view text) {
  json += '"';
  append_json_escaped(json, text);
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
