// The filters that follow `|`.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quern::jinja {
namespace {

// Strings

Value string(const Value& value, const Arguments&) {
  return value.is(Type::text) ? value : to_text(value);
}

template <Case Style>
Value recased(const Value& value, const Arguments&) {
  return change_case(to_text(value), Style);
}

Value trim(const Value& value, const Arguments& arguments) {
  return strip(to_text(value), arguments.get(0, "chars"));
}

Value replaced(const Value& value, const Arguments& arguments) {
  const Value count = arguments.get(2, "count");
  return replace(to_text(value), to_text(arguments.get(0, "old")), to_text(arguments.get(1, "new")),
                 count.is_given() ? count.integer() : -1);
}

Value formatted(const Value& value, const Arguments& arguments) {
  return format_percent(to_text(value), arguments.positional);
}

Value escape(const Value& value, const Arguments&) {
  static constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Text text = to_text(value);
  for (const auto& [from, to] : kEntities) text = replace(text, Text(from), Text(to), -1);
  return text;
}

/// A number of spaces, or the string itself.
Text indentation(const Value& width) {
  return width.is(Type::text) ? width.text() : apply(Operator::multiply, Text(" "), width).text();
}

Value indent(const Value& value, const Arguments& arguments) {
  const Text prefix = indentation(arguments.get(0, "width", 4));
  const bool first = arguments.get(1, "first").truthy();
  const bool blank = arguments.get(2, "blank").truthy();
  const List lines = split_lines(apply(Operator::add, value, Text("\n")).text(), false);
  Text result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? first : blank || lines[i].truthy()) result.append(prefix);
    result.append(lines[i].text());
  }
  return result;
}

/// transformers' own, which unlike Jinja's leaves HTML alone and keys in their order.
Value tojson(const Value& value, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.get(0, "ensure_ascii").truthy(),
                  .sort_keys = arguments.get(3, "sort_keys").truthy()};
  if (const Value width = arguments.get(1, "indent"); width.is_given()) {
    style.indent = indentation(width);
    style.item_separator = Text(",");
  }
  if (const Value separators = arguments.get(2, "separators"); separators.is_given()) {
    style.item_separator = item(separators, 0).text();
    style.key_separator = item(separators, 1).text();
  }
  return to_json(value, style);
}

// Numbers

template <typename Number>
std::optional<Number> parse_number(const Value& value) {
  if (!value.is(Type::text)) return std::nullopt;
  const Text text = strip(value.text(), None{});
  std::string_view digits = text.view();
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

Value to_float(const Value& value, const Arguments& arguments) {
  if (value.is_number() || value.is(Type::undefined)) return value.number();
  const std::optional<double> number = parse_number<double>(value);
  return number ? *number : arguments.get(0, "default", 0.0);
}

Value to_int(const Value& value, const Arguments& arguments) {
  if (!equal(arguments.get(1, "base", 10), 10)) fail(Fault::unsupported, "int reads only base 10");
  if (value.is_number() || value.is(Type::undefined)) return truncated(value);
  if (const std::optional<int64_t> number = parse_number<int64_t>(value)) return *number;
  const std::optional<double> number = parse_number<double>(value);
  return number && std::isfinite(*number) ? truncated(*number) : arguments.get(0, "default", 0);
}

Value absolute(const Value& value, const Arguments&) {
  return apply(Operator::multiply, value, std::signbit(value.number()) ? -1 : 1);
}

Value rounded(const Value& value, const Arguments& arguments) {
  const int64_t places = arguments.get(0, "precision", 0).integer();
  if (places < 0 || places > 17) fail(Fault::unsupported, "round keeps from 0 to 17 places");
  const Value method = arguments.get(1, "method", Text("common"));
  const double scale = std::pow(10.0, places);
  if (method.text().view() == "ceil") return std::ceil(value.number() * scale) / scale;
  if (method.text().view() == "floor") return std::floor(value.number() * scale) / scale;
  if (value.is_integral()) return value.integer();
  // Printing rounds the exact binary value, as Python does; scaling would round twice.
  return to_float(Text(fmt::format("{:.{}f}", value.number(), places)), {});
}

// Collections

/// Follows a path such as "function.name" or "calls.0".
Value at_path(Value value, const Value& path) {
  if (!path.is_given()) return value;
  if (!path.is(Type::text)) return item(value, path);
  for (const Value& part : split(path.text(), Text("."), -1)) {
    const std::optional<int64_t> index = parse_number<int64_t>(part);
    value = item(value, index ? Value(*index) : part);
  }
  return value;
}

/// What lies at `path` in each item.
List column(const Value& collection, const Value& path) {
  const Value items = iterate(collection);
  spend(items.list().size());
  List result;
  for (const Value& each : items.list()) push(result, at_path(each, path));
  return result;
}

List comparison_keys(const Value& collection, const Value& case_sensitive, const Value& path) {
  List keys = column(collection, path);
  for (Value& key : keys) {
    if (key.is(Type::text) && !case_sensitive.truthy()) key = change_case(key.text(), Case::lower);
  }
  return keys;
}

Arguments after(const Arguments& arguments, size_t skipped) {
  const List& all = arguments.positional;
  return {List(all.begin() + std::min(skipped, all.size()), all.end()), arguments.named};
}

Value count(const Value& value, const Arguments&) {
  return length(value);
}

Value to_list(const Value& value, const Arguments&) {
  return iterate(value).list();
}

template <int Index>
Value element(const Value& value, const Arguments&) {
  return item(value.is(Type::text) ? value : iterate(value), Index);
}

Value reversed(const Value& value, const Arguments&) {
  if (value.is(Type::text)) return slice(value, None{}, None{}, -1);
  return {slice(iterate(value), None{}, None{}, -1).list(), Sequence::generator};
}

Value items(const Value& value, const Arguments&) {
  return {value.is(Type::undefined) ? List() : items_of(value.dict()), Sequence::generator};
}

Value joined(const Value& value, const Arguments& arguments) {
  List texts = column(value, arguments.get(1, "attribute"));
  for (Value& text : texts) text = string(text, {});
  return join(texts, to_text(arguments.get(0, "d")));
}

Value sum(const Value& value, const Arguments& arguments) {
  Value total = arguments.get(1, "start", 0);
  for (const Value& term : column(value, arguments.get(0, "attribute"))) {
    total = apply(Operator::add, total, term);
  }
  return total;
}

Value sort(const Value& value, const Arguments& arguments) {
  const List keys =
      comparison_keys(value, arguments.get(1, "case_sensitive"), arguments.get(2, "attribute"));
  return sorted(iterate(value).list(), keys, arguments.get(0, "reverse").truthy());
}

Value dictsort(const Value& value, const Arguments& arguments) {
  const Value entries = items_of(value.dict());
  const int field = equal(arguments.get(1, "by"), Text("value")) ? 1 : 0;
  const List keys = comparison_keys(entries, arguments.get(0, "case_sensitive"), field);
  return sorted(entries.list(), keys, arguments.get(2, "reverse").truthy());
}

List keys_to_compare(const Value& value, const Arguments& arguments) {
  return comparison_keys(value, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
}

template <bool Largest>
Value extreme(const Value& value, const Arguments& arguments) {
  return item(sorted(iterate(value).list(), keys_to_compare(value, arguments), Largest), 0);
}

Value unique(const Value& value, const Arguments& arguments) {
  const Value all = iterate(value);
  const List keys = keys_to_compare(all, arguments);
  Dict firsts;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!lookup(firsts, keys[i])) firsts.emplace_back(keys[i], all.list()[i]);
  }
  return {column(items_of(firsts), 1), Sequence::generator};
}

Value map(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return {List(), Sequence::generator};
  const bool by_filter = !arguments.positional.empty();
  const Value filter = arguments.get(0, "name");
  const Value fallback = arguments.keyword("default");
  const Arguments rest = after(arguments, 1);
  // map('map', 'map', ...) recurses once for each argument, without passing through the evaluator.
  if (rest.positional.size() > kMaxValueDepth) fail(Fault::bad_input, "map has too many arguments");
  List result = column(value, by_filter ? Value() : arguments.keyword("attribute"));
  for (Value& each : result) {
    if (by_filter) {
      each = apply_filter(filter.text().view(), each, rest);
    } else if (each.is(Type::undefined) && fallback.is_given()) {
      each = fallback;
    }
  }
  return {std::move(result), Sequence::generator};
}

enum class Keep : uint8_t { passing, failing };
enum class Tested : uint8_t { item, attribute };

template <Keep Kept, Tested What>
Value select(const Value& value, const Arguments& arguments) {
  if (!value.truthy()) return {List(), Sequence::generator};
  const size_t test_position = What == Tested::attribute ? 1 : 0;
  const Value test = arguments.get(test_position, "test");
  const Arguments rest = after(arguments, test_position + 1);
  const Value all = iterate(value);
  const List subjects =
      column(all, What == Tested::attribute ? arguments.get(0, "attribute") : Value());
  List kept;
  for (size_t i = 0; i < subjects.size(); ++i) {
    const bool passes =
        test.is_given() ? apply_test(test.text().view(), subjects[i], rest) : subjects[i].truthy();
    if (passes == (Kept == Keep::passing)) push(kept, all.list()[i]);
  }
  return {std::move(kept), Sequence::generator};
}

Value or_default(const Value& value, const Arguments& arguments) {
  const bool missing =
      arguments.get(1, "boolean").truthy() ? !value.truthy() : value.is(Type::undefined);
  return missing ? arguments.get(0, "default_value", Text()) : value;
}

constexpr Builtin<Value> kFilters[] = {
    {"string", string},
    {"safe", string},
    {"lower", recased<Case::lower>},
    {"upper", recased<Case::upper>},
    {"capitalize", recased<Case::sentence>},
    {"title", recased<Case::jinja_title>},
    {"trim", trim},
    {"replace", replaced},
    {"format", formatted},
    {"escape", escape},
    {"e", escape},
    {"indent", indent},
    {"tojson", tojson},
    {"float", to_float},
    {"int", to_int},
    {"abs", absolute},
    {"round", rounded},
    {"length", count},
    {"count", count},
    {"list", to_list},
    {"first", element<0>},
    {"last", element<-1>},
    {"reverse", reversed},
    {"items", items},
    {"join", joined},
    {"sum", sum},
    {"sort", sort},
    {"dictsort", dictsort},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"unique", unique},
    {"map", map},
    {"select", select<Keep::passing, Tested::item>},
    {"reject", select<Keep::failing, Tested::item>},
    {"selectattr", select<Keep::passing, Tested::attribute>},
    {"rejectattr", select<Keep::failing, Tested::attribute>},
    {"default", or_default},
    {"d", or_default},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Builtin<Value>* filter = find_builtin<Value>(kFilters, name);
  if (!filter) fail(Fault::unsupported, "there is no filter named '{:.60}'", name);
  spend(1 + arguments.named.size());
  return filter->function(subject, arguments);
}

}  // namespace quern::jinja
