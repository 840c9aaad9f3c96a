#include "base/json_shape.h"

#include <fmt/format.h>

#include <algorithm>

namespace quern {

JsonShape measure_json(std::string_view text) {
  JsonShape shape;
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

std::optional<std::string> json_excess(std::string_view text) {
  const JsonShape shape = measure_json(text);
  if (shape.depth > kDeepestJson) return fmt::format("nests deeper than {} levels", kDeepestJson);
  if (shape.values > kMostJsonValues) {
    return fmt::format("holds more than {} JSON values", kMostJsonValues);
  }
  return std::nullopt;
}

}  // namespace quern
