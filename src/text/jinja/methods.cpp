// Methods of strings, lists and dicts. As in transformers' sandbox, none changes its subject.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/characters.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quern::jinja {
namespace {

template <Text (*Strip)(const Text&, const Value&)>
Value stripped(const Value& self, const Arguments& arguments) {
  return Strip(self.text(), arguments.get(0, "chars"));
}

template <List (*Split)(const Text&, const Value&, int64_t)>
Value parts(const Value& self, const Arguments& arguments) {
  return Split(self.text(), arguments.get(0, "sep"), arguments.get(1, "maxsplit", -1).integer());
}

template <Case Style>
Value recased(const Value& self, const Arguments&) {
  return change_case(self.text(), Style);
}

Value lines(const Value& self, const Arguments& arguments) {
  return split_lines(self.text(), arguments.get(0, "keepends").truthy());
}

Value replaced(const Value& self, const Arguments& arguments) {
  return replace(self.text(), arguments.get(0, "old").text(), arguments.get(1, "new").text(),
                 arguments.get(2, "count", -1).integer());
}

Value joined(const Value& self, const Arguments& arguments) {
  return join(iterate(arguments.get(0, "iterable")).list(), self.text());
}

Value formatted(const Value& self, const Arguments& arguments) {
  return format_braces(self.text(), arguments);
}

/// The part of a string that a search's optional start and end select.
Value searched_part(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() < 2) return self;
  return slice(self, arguments.positional[1], arguments.get(2, "end", None{}), None{});
}

enum class End : uint8_t { front, back };

bool has_affix(const Text& text, const Text& affix, End end) {
  spend_bytes(affix.size());
  return end == End::front ? text.view().starts_with(affix.view())
                           : text.view().ends_with(affix.view());
}

template <End Where>
Value has_any_affix(const Value& self, const Arguments& arguments) {
  const Value part = searched_part(self, arguments);
  const Value affixes = arguments.get(0, "affix");
  const auto matches = [&](const Value& one) { return has_affix(part.text(), one.text(), Where); };
  return affixes.is_tuple() ? std::ranges::any_of(affixes.list(), matches) : matches(affixes);
}

template <End Where>
Value without_affix(const Value& self, const Arguments& arguments) {
  const Text& text = self.text();
  const Value affix = arguments.get(0, "affix");
  if (!has_affix(text, affix.text(), Where)) return self;
  const size_t size = affix.text().size();
  return Where == End::front ? text.slice(size) : text.slice(0, text.size() - size);
}

template <End From>
Value position(const Value& self, const Arguments& arguments) {
  const Value part = searched_part(self, arguments);
  const Value needle = arguments.get(0, "sub");
  const std::string_view bytes = part.text().view();
  const size_t found = From == End::front
                           ? find_bytes(bytes, needle.text().view())
                           : find_last_bytes(bytes, needle.text().view(), Text::kEnd);
  if (found == Text::kEnd) return -1;
  const size_t skipped =
      length(self) - length(slice(self, arguments.get(1, "start", 0), None{}, None{}));
  return skipped + count_characters(bytes.substr(0, found));
}

Value count_substrings(const Value& self, const Arguments& arguments) {
  const Value part = searched_part(self, arguments);
  const Value needle = arguments.get(0, "sub");
  return needle.text().empty() ? length(part) + 1 : split(part.text(), needle, -1).size() - 1;
}

Value is_blank(const Value& self, const Arguments&) {
  return self.truthy() && without_leading_space(self.text().view()).empty();
}

Value count_items(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.get(0, "value");
  return int64_t{std::ranges::count_if(self.list(), [&](auto& v) { return equal(v, wanted); })};
}

Value index_of(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.get(0, "value");
  for (size_t i = 0; i < self.list().size(); ++i) {
    if (equal(self.list()[i], wanted)) return i;
  }
  fail(Fault::bad_input, "index() did not find its argument in the list");
}

Value get(const Value& self, const Arguments& arguments) {
  const Value* found = lookup(self.dict(), arguments.get(0, "key"));
  return found ? *found : arguments.get(1, "default", None{});
}

Value items(const Value& self, const Arguments&) {
  return items_of(self.dict());
}

Value keys(const Value& self, const Arguments&) {
  return iterate(self);
}

Value values(const Value& self, const Arguments&) {
  List result;
  for (const auto& entry : self.dict()) push(result, entry.second);
  return result;
}

constexpr Builtin<Value> kStringMethods[] = {
    {"strip", stripped<strip>},
    {"lstrip", stripped<strip_left>},
    {"rstrip", stripped<strip_right>},
    {"split", parts<split>},
    {"rsplit", parts<split_from_right>},
    {"splitlines", lines},
    {"lower", recased<Case::lower>},
    {"upper", recased<Case::upper>},
    {"capitalize", recased<Case::sentence>},
    {"title", recased<Case::python_title>},
    {"replace", replaced},
    {"join", joined},
    {"format", formatted},
    {"startswith", has_any_affix<End::front>},
    {"endswith", has_any_affix<End::back>},
    {"removeprefix", without_affix<End::front>},
    {"removesuffix", without_affix<End::back>},
    {"find", position<End::front>},
    {"rfind", position<End::back>},
    {"count", count_substrings},
    {"isspace", is_blank},
};

constexpr Builtin<Value> kListMethods[] = {{"count", count_items}, {"index", index_of}};

constexpr Builtin<Value> kDictMethods[] = {
    {"get", get}, {"items", items}, {"keys", keys}, {"values", values}};

std::span<const Builtin<Value>> methods_of(Type type) {
  switch (type) {
    case Type::text: return kStringMethods;
    case Type::list: return kListMethods;
    case Type::dict: return kDictMethods;
    default: return {};
  }
}

}  // namespace

Value bind_method(const Value& subject, std::string_view name) {
  const Builtin<Value>* method = find_builtin(methods_of(subject.type()), name);
  if (!method) return {};
  return make_function(
      [subject, method](const Arguments& arguments) {
        return method->function(subject, arguments);
      },
      subject.depth());
}

}  // namespace quern::jinja
