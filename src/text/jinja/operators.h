// Python's operators, with Jinja's leniency: what is missing is undefined rather than an error.
#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

namespace quern::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value apply(Operator op, const Value& left, const Value& right);

/// Python's int() of a number.
int64_t truncated(const Value& number);

/// `value.name`: a method if there is one, otherwise an item. `name` must outlive the result.
Value attribute(const Value& value, std::string_view name);
/// `value[key]`: an item if there is one, otherwise a method.
Value item(const Value& value, const Value& key);
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

size_t length(const Value& value);
/// The list that a for loop visits: items, keys or characters.
Value iterate(const Value& value);
/// (key, value) tuples.
List items_of(const Dict& dict);
/// `items` in the order of their `keys`. Ties keep their order.
List sorted(const List& items, const List& keys, bool descending = false);

}  // namespace quern::jinja
