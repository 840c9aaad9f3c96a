// A JSON schema as the values that may be generated for it, with its references, alternatives and
// conjunctions worked out. Every such value is valid; not every valid one can be generated.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/grammar/automaton.h"

namespace quern::grammar {

/// Indexes Schema::choices.
using Choice = int;

struct Counts {
  uint64_t least = 0;
  uint64_t most = kUnbounded;
  auto operator<=>(const Counts&) const = default;
};

/// Numbers, true, false and null, by their spelling.
struct Scalar {
  Automaton spellings;
  auto operator<=>(const Scalar&) const = default;
};

struct AnyString {
  Counts length;  // in characters
  auto operator<=>(const AnyString&) const = default;
};

struct SomeString {
  Automaton texts;
  auto operator<=>(const SomeString&) const = default;
};

struct Array {
  std::vector<Choice> first_items;
  Choice other_items = 0;
  Counts length;
  auto operator<=>(const Array&) const = default;
};

struct Property {
  std::string name;
  Choice value = 0;
  bool required = false;
  auto operator<=>(const Property&) const = default;
};

struct Object {
  std::vector<Property> properties;
  std::optional<Choice> other_values;
  auto operator<=>(const Object&) const = default;
};

using Form = std::variant<Scalar, AnyString, SomeString, Array, Object>;

struct Schema {
  std::vector<Form> forms;  // each once
  /// The forms that a value may take in some place, the whole value's first. Only forms that have a
  /// finite value are listed, so a choice is empty where nothing may stand.
  std::vector<std::vector<int>> choices;
};

struct SchemaSource {
  std::string_view text;
  std::string_view name;      // for errors
  bool strict = false;        // a keyword that cannot be enforced is an error, and not ignored
  bool only_objects = false;  // as for a tool's arguments
};

/// Fails if the schema allows no value.
Schema read_schema(const SchemaSource& source, Budget& budget);

}  // namespace quern::grammar
