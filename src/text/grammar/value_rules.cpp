#include "text/grammar/value_rules.h"

#include <algorithm>
#include <ranges>

#include "base/json_escape.h"
#include "text/grammar/pattern.h"

namespace quern::grammar {
namespace {

constexpr uint64_t kDeepestIndentation = 32;
constexpr size_t kCounterBits = 63;

// A bare key of Gemma 4's has no punctuation of the syntax, and no space at either end.
constexpr std::string_view kPunctuation = "{}[],\":";
constexpr std::string_view kBareKey = R"(^[^\x00-\x20{}\[\],":]+( [^\x00-\x20{}\[\],":]+)*$)";

bool can_be_bare(std::string_view key) {
  const auto is_awkward = [](char c) {
    return static_cast<uint8_t>(c) < ' ' || kPunctuation.find(c) != std::string_view::npos;
  };
  return !key.empty() && key.front() != ' ' && key.back() != ' ' &&
         std::ranges::none_of(key, is_awkward);
}

Gate counting(Counts counts) {
  return {.add = 1, .cap = counts.most == kUnbounded ? counts.least : counts.most};
}

Node write_space_rule(Rules& rules) {
  const Node rule = rules.add();
  rules[rules.literal(rule, " ")].returns = true;
  const Node line = rules.literal(rule, "\n");
  const Node indented = rules.optional(line, rules.literal(line, "\n"));
  const Node more = rules.gated(indented, {.high = kDeepestIndentation - 1, .add = 1});
  for (const uint8_t blank : std::string_view(" \t")) rules.edge(more, blank, blank, indented);
  rules[indented].returns = true;
  return rule;
}

}  // namespace

ValueRules::ValueRules(Rules& rules, const ValueSyntax& syntax)
    : rules_(rules),
      syntax_(syntax),
      in_strings_(rules, !syntax.quote),
      bare_(rules, false),
      space_rule_(write_space_rule(rules)) {}

Node ValueRules::value(Node from, const Schema& schema) {
  schema_ = &schema;
  form_rules_.clear();
  const Node end = choice(from, 0);
  while (!unwritten_.empty()) {
    const int form = unwritten_.back();
    unwritten_.pop_back();
    const Node last = std::visit([&](const auto& kind) { return write(form_rules_[form], kind); },
                                 schema.forms[form]);
    rules_[last].returns = true;
  }
  return end;
}

Node ValueRules::space(Node from) {
  const Node to = rules_.gated(from, {});
  if (!syntax_.quote) rules_.call(from, space_rule_, to);
  return to;
}

Node ValueRules::choice(Node from, Choice choice) {
  const Node to = rules_.add();
  for (const int form : schema_->choices[choice]) {
    const auto [entry, is_new] = form_rules_.try_emplace(form);
    if (is_new) {
      entry->second = rules_.add();
      unwritten_.push_back(form);
    }
    rules_.call(from, entry->second, to);
  }
  return to;
}

Node ValueRules::write(Node from, const Scalar& scalar) {
  return bare_.text(from, scalar.spellings);
}

Node ValueRules::write(Node from, const AnyString& string) {
  const Node inside = quote(from);
  if (string.length.most > 0) {
    const Node more = rules_.gated(inside, {.high = string.length.most - 1});
    rules_[more].plain_limit = string.length.most;
    rules_.skip(in_strings_.any_character(more), inside, counting(string.length));
  }
  return quote(rules_.gated(inside, {.low = string.length.least}));
}

Node ValueRules::write(Node from, const SomeString& string) {
  return quote(in_strings_.text(quote(from), string.texts));
}

Node ValueRules::write(Node from, const Array& array) {
  const std::vector<Choice>& first_items = array.first_items;
  auto [least, most] = array.length;
  const size_t possible =
      std::ranges::find_if(first_items, [&](Choice item) { return !is_possible(item); }) -
      first_items.begin();
  if (possible < first_items.size() || !is_possible(array.other_items)) {
    most = std::min<uint64_t>(most, possible);
  }
  const Node closing = rules_.add();
  Node next = space(rules_.literal(from, "["));
  if (least == 0) rules_.skip(next, closing);
  uint64_t count = 0;
  while (count < std::min<uint64_t>(most, first_items.size())) {
    const Node after = choice(next, first_items[count++]);
    if (count >= least) rules_.skip(space(after), closing);
    if (count < most) next = comma(after);
  }
  if (count < most) {
    const Counts rest{least - std::min(least, count), most == kUnbounded ? most : most - count};
    other_items(next, array.other_items, rest, closing);
  }
  return rules_.literal(closing, "]");
}

/// One item or more.
void ValueRules::other_items(Node from, Choice item, Counts counts, Node closing) {
  const Node before = rules_.gated(from, {});
  const Node after = rules_.gated(choice(before, item), counting(counts));
  rules_.skip(comma(rules_.gated(after, {.high = counts.most - 1})), before);
  rules_.skip(space(rules_.gated(after, {.low = counts.least})), closing);
}

Node ValueRules::write(Node from, const Object& object) {
  const Node inside = space(rules_.literal(from, "{"));
  const Node closing = rules_.add();
  if (std::ranges::none_of(object.properties, &Property::required)) rules_.skip(inside, closing);
  if (syntax_.keeps_order || object.properties.size() > kCounterBits) {
    members_in_order(inside, object, closing);
  } else {
    members_in_any_order(inside, object, closing);
  }
  return rules_.literal(closing, "}");
}

/// It works backwards, since what may follow a member depends on those after it.
void ValueRules::members_in_order(Node from, const Object& object, Node closing) {
  std::optional<Node> later;  // where the next member begins
  bool may_close = true;
  const auto follow = [&](Node after) {
    if (later) rules_.skip(comma(after), *later);
    if (may_close) rules_.skip(space(after), closing);
  };
  if (object.other_values && is_possible(*object.other_values)) {
    later = rules_.add();
    follow(other_member(*later, object));
  }
  for (const Property& property : object.properties | std::views::reverse) {
    if (!is_possible(property.value)) continue;
    const Node here = rules_.add();
    follow(member(here, property));
    if (later && !property.required) rules_.skip(here, *later);
    may_close &= !property.required;
    later = here;
  }
  if (later) rules_.skip(from, *later);
}

void ValueRules::members_in_any_order(Node from, const Object& object, Node closing) {
  const Node before = rules_.gated(from, {});
  const Node after = rules_.add();
  uint64_t all = 0;
  uint64_t required = 0;
  for (const Property& property : object.properties) {
    if (!is_possible(property.value)) continue;
    const uint64_t bit = all + 1;
    rules_.skip(member(rules_.gated(before, {.high = 0, .bits = bit, .add = bit}), property),
                after);
    all |= bit;
    if (property.required) required |= bit;
  }
  const bool has_others = object.other_values && is_possible(*object.other_values);
  if (has_others) rules_.skip(other_member(before, object), after);
  rules_.skip(comma(rules_.gated(after, {.high = has_others ? all : all - 1})), before);
  rules_.skip(space(rules_.gated(after, {.low = required, .bits = required})), closing);
}

Node ValueRules::member(Node from, const Property& property) {
  const std::string& key = property.name;
  if (syntax_.quote && can_be_bare(key))
    return after_key(rules_.literal(from, key), property.value);
  const Node spelled = rules_.literal(quote(from), syntax_.quote ? key : json_escaped(key));
  return after_key(quote(spelled), property.value);
}

Node ValueRules::other_member(Node from, const Object& object) {
  std::vector<std::string> declared;
  declared.reserve(object.properties.size());
  for (const Property& property : object.properties) declared.push_back(property.name);
  Budget& budget = rules_.budget();
  const Automaton keys = none_of(declared, budget);
  const Node end = syntax_.quote
                       ? bare_.text(from, intersection(keys, matching(kBareKey, budget), budget))
                       : quote(in_strings_.text(quote(from), keys));
  return after_key(end, *object.other_values);
}

Node ValueRules::after_key(Node from, Choice value) {
  const Node colon = rules_.literal(from, ":");
  return choice(syntax_.quote ? colon : rules_.optional(colon, rules_.literal(colon, " ")), value);
}

Node ValueRules::quote(Node from) {
  return syntax_.quote ? rules_.mark(from, *syntax_.quote) : rules_.literal(from, "\"");
}

}  // namespace quern::grammar
