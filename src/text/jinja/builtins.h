// What a template can use without defining it.
#pragma once

#include <ctime>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace quern::jinja {

/// `subject | name(arguments)`
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);

/// `subject is name(arguments)`
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

/// `subject.name` as a function; undefined when there is no such method.
Value bind_method(const Value& subject, std::string_view name);

/// range, dict, raise_exception and strftime_now.
Dict global_functions(const std::tm& now);

/// Python's dict(mapping, **named).
Dict make_dict(const Arguments& arguments);

/// A row in a table of filters, tests or methods.
template <typename Result>
struct Builtin {
  std::string_view name;
  Result (*function)(const Value& subject, const Arguments& arguments);
};

template <typename Result>
const Builtin<Result>* find_builtin(std::span<const Builtin<Result>> table, std::string_view name) {
  for (const Builtin<Result>& row : table) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

}  // namespace quern::jinja
