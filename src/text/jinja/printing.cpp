#include "text/jinja/printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/characters.h"
#include "text/jinja/operators.h"

namespace quern::jinja {
namespace {

std::string float_digits(double number) {
  if (std::isnan(number)) return "nan";
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

/// `escape` gives a character's escape sequence, or nothing when it stands for itself.
template <typename Escape>
void print_quoted(const Text& text, std::string_view quote, Escape escape, Text& out) {
  spend(text.size() / 4);
  out.append(quote);
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = first_character(text.view().substr(at));
    if (const std::string escaped = escape(code); !escaped.empty()) {
      out.append(text, copied, at);
      out.append(escaped, text.trusted_at(at));
      copied = at + size;
    }
    at += size;
  }
  out.append(text, copied);
  out.append(quote);
}

std::string common_escape(int32_t code, char quote) {
  if (code == '\\' || code == quote) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string python_escape(int32_t code, char quote) {
  if (std::string escaped = common_escape(code, quote); !escaped.empty()) return escaped;
  if (is_printable(code)) return {};
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(int32_t code, bool ensure_ascii) {
  if (std::string escaped = common_escape(code, '"'); !escaped.empty()) return escaped;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return {};
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  code -= 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

void print_repr(const Value& value, Text& out) {
  if (value.is(Type::undefined)) return out.append("Undefined");
  if (!value.is(Type::text)) return print(value, out);
  const std::string_view bytes = value.text().view();
  const bool only_single = bytes.find('\'') != Text::kEnd && bytes.find('"') == Text::kEnd;
  const std::string_view quote = only_single ? "\"" : "'";
  print_quoted(value.text(), quote, [&](int32_t c) { return python_escape(c, quote[0]); }, out);
}

void print_list(const List& items, bool tuple, Text& out) {
  out.append(tuple ? "(" : "[");
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(", ");
    print_repr(items[i], out);
  }
  if (tuple && items.size() == 1) out.append(",");
  out.append(tuple ? ")" : "]");
}

void print_dict(const Dict& entries, Text& out) {
  out.append("{");
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i > 0) out.append(", ");
    print_repr(entries[i].first, out);
    out.append(": ");
    print_repr(entries[i].second, out);
  }
  out.append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    switch (value.type()) {
      case Type::none: return out_.append("null");
      case Type::boolean: return out_.append(value.truthy() ? "true" : "false");
      case Type::integer: return print(value, out_);
      case Type::real: return write_float(value.number());
      case Type::text: return write_string(value.text());
      case Type::list:
        return write_all("[", value.list(), "]", [&](const Value& item) { write(item); });
      case Type::dict: return write_dict(value);
      default: value.fail_expecting("a value that JSON can hold");
    }
  }

 private:
  void write_float(double number) {
    if (std::isnan(number)) return out_.append("NaN");
    if (std::isinf(number)) return out_.append(number < 0 ? "-Infinity" : "Infinity");
    out_.append(float_digits(number));
  }

  void write_string(const Text& text) {
    print_quoted(text, "\"", [&](int32_t c) { return json_escape(c, style_.ensure_ascii); }, out_);
  }

  void write_dict(const Value& dict) {
    List entries = items_of(dict.dict());
    if (style_.sort_keys) entries = sorted(entries, iterate(dict).list());
    write_all("{", entries, "}", [&](const Value& entry) {
      const Value& key = entry.list()[0];
      if (!key.is(Type::text) && !key.is_number() && !key.is(Type::none)) {
        key.fail_expecting("a string as a JSON key");
      }
      write_string(key.is(Type::text) ? key.text() : to_json(key, style_));
      out_.append(style_.key_separator);
      write(entry.list()[1]);
    });
  }

  template <typename WriteItem>
  void write_all(std::string_view open, const List& items, std::string_view close,
                 WriteItem write_item) {
    out_.append(open);
    ++level_;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator);
      break_line();
      write_item(items[i]);
    }
    --level_;
    if (!items.empty()) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
  int level_ = 0;
};

void print_conversion(char conversion, const Value& value, Text& out) {
  switch (conversion) {
    case 's': return print(value, out);
    case 'r': return print_repr(value, out);
    case 'd': return print(truncated(value), out);
    default: fail(Fault::unsupported, "a % format may use only %s, %r, %d and %%");
  }
}

/// `next` counts the fields that have no name.
Value field_value(std::string_view field, const Arguments& arguments, size_t& next) {
  if (field.find_first_of("!:.[") != Text::kEnd) {
    fail(Fault::unsupported, "format() may use only {{}}, {{0}} and {{name}}");
  }
  size_t position = field.empty() ? next++ : Text::kEnd;
  std::from_chars(field.data(), field.data() + field.size(), position);
  spend(arguments.named.size());
  const bool given =
      position < arguments.positional.size() ||
      std::ranges::any_of(arguments.named, [&](auto& n) { return n.first == field; });
  if (!given) fail(Fault::bad_input, "format() lacks an argument for one of its fields");
  return arguments.get(position, field);
}

}  // namespace

void print(const Value& value, Text& out) {
  switch (value.type()) {
    case Type::undefined: return;
    case Type::none: return out.append("None");
    case Type::boolean: return out.append(value.truthy() ? "True" : "False");
    case Type::integer: return out.append(std::to_string(value.integer()));
    case Type::real: return out.append(float_digits(value.number()));
    case Type::text: return out.append(value.text());
    case Type::list: return print_list(value.list(), value.is_tuple(), out);
    case Type::dict: return print_dict(value.dict(), out);
    case Type::object: return out.append("<object>");
  }
}

Text to_text(const Value& value) {
  Text out;
  print(value, out);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(style, out).write(value);
  return out;
}

Text format_percent(const Text& pattern, const List& values) {
  const std::string_view bytes = pattern.view();
  Text out;
  size_t used = 0;
  size_t copied = 0;
  for (size_t at = bytes.find('%'); at != Text::kEnd; at = bytes.find('%', copied)) {
    const char conversion = at + 1 < bytes.size() ? bytes[at + 1] : '\0';
    spend(1);
    out.append(pattern, copied, conversion == '%' ? at + 1 : at);
    if (conversion != '%')
      print_conversion(conversion, used < values.size() ? values[used] : Value(), out);
    used += conversion != '%';
    copied = at + 2;
  }
  if (used != values.size()) {
    fail(Fault::bad_input, "a % format has {} fields for {} values", used, values.size());
  }
  out.append(pattern, copied);
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view bytes = pattern.view();
  spend(bytes.size() / 4);
  Text out;
  size_t next = 0;
  size_t copied = 0;
  for (size_t at = 0; (at = bytes.find_first_of("{}", copied)) != Text::kEnd;) {
    const bool doubled = at + 1 < bytes.size() && bytes[at + 1] == bytes[at];
    const size_t end = doubled ? at + 1 : bytes.find('}', at);
    if (end == at || end == Text::kEnd) fail(Fault::bad_input, "format() has an unmatched brace");
    out.append(pattern, copied, doubled ? at + 1 : at);
    if (!doubled) print(field_value(bytes.substr(at + 1, end - at - 1), arguments, next), out);
    copied = end + 1;
  }
  out.append(pattern, copied);
  return out;
}

}  // namespace quern::jinja
