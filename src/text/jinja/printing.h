// Values as text, the ways Python prints them. Punctuation is trusted; strings keep their own
// trust.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace quern::jinja {

/// Python's str().
void print(const Value& value, Text& out);
Text to_text(const Value& value);

/// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
  bool sort_keys = false;
};

Text to_json(const Value& value, const JsonStyle& style);

/// `pattern % values`, with %s, %d, %r and %%.
Text format_percent(const Text& pattern, const List& values);
/// `pattern.format(...)`, with {}, {0} and {name}.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace quern::jinja
