#include "base/json_shape.h"

#include <fmt/format.h>

#include <algorithm>

namespace quern {

JsonShape measure_json(std::string_view text) {
  JsonShape shape{.has_zero_byte = text.find('\0') != std::string_view::npos};
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') shape.depth = std::max(shape.depth, ++depth);
    if (c == ']' || c == '}') --depth;
    if (c == ':') ++shape.keys;
    if (c == ',' || c == '[' || c == '{') ++shape.values;
  }
  return shape;
}

std::optional<std::string> json_excess(const JsonShape& shape) {
  if (shape.has_zero_byte) return "is not valid JSON, as it holds a zero byte";
  if (shape.depth > kDeepestJson) return fmt::format("nests deeper than {} levels", kDeepestJson);
  if (shape.values > kMostJsonValues) {
    return fmt::format("holds more than {} JSON values", kMostJsonValues);
  }
  return std::nullopt;
}

}  // namespace quern
