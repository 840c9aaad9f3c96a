#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <limits>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/characters.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quern::jinja {
namespace {

[[noreturn]] void fail_overflow() {
  fail(Fault::unsupported, "an integer does not fit 64 bits");
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; --exponent) {
    spend(1);
    if (__builtin_mul_overflow(result, base, &result)) fail_overflow();
  }
  return result;
}

/// Python rounds a quotient down, so a remainder has the sign of its divisor.
int64_t integer_division(Operator op, int64_t a, int64_t b) {
  if (a == std::numeric_limits<int64_t>::min() && b == -1) fail_overflow();
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return op == Operator::modulo ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
}

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  switch (op) {
    case Operator::add: overflow = __builtin_add_overflow(a, b, &result); break;
    case Operator::subtract: overflow = __builtin_sub_overflow(a, b, &result); break;
    case Operator::multiply: overflow = __builtin_mul_overflow(a, b, &result); break;
    case Operator::power: return integer_power(a, b);
    default: return integer_division(op, a, b);
  }
  if (overflow) fail_overflow();
  return result;
}

double real_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::multiply: return a * b;
    case Operator::divide: return a / b;
    case Operator::power: return std::pow(a, b);
    default: break;
  }
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::modulo ? remainder : std::round((a - remainder) / b);
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  const bool divides =
      op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  if (divides && b == 0) fail(Fault::bad_input, "division by zero");
  const bool fractional = op == Operator::divide || (op == Operator::power && b < 0);
  if (fractional || !left.is_integral() || !right.is_integral()) return real_arithmetic(op, a, b);
  return integer_arithmetic(op, left.integer(), right.integer());
}

bool is_sequence(const Value& value) {
  return value.is(Type::text) || value.is(Type::list);
}

Value add(const Value& left, const Value& right) {
  if (left.is(Type::text)) {
    Text sum = left.text().slice(0);
    sum.append(right.text());
    return sum;
  }
  if (!left.is(Type::list)) return arithmetic(Operator::add, left, right);
  List sum = left.list();
  for (const Value& item : right.list()) push(sum, item);
  return {std::move(sum), left.sequence()};
}

Value repeat(const Value& sequence, int64_t count) {
  if (length(sequence) == 0) return sequence;
  Text text;
  List items;
  for (; count > 0; --count) {
    if (sequence.is(Type::text)) {
      text.append(sequence.text());
    } else {
      for (const Value& item : sequence.list()) push(items, item);
    }
  }
  if (sequence.is(Type::text)) return text;
  return {std::move(items), sequence.sequence()};
}

Value multiply(const Value& left, const Value& right) {
  if (is_sequence(left)) return repeat(left, right.integer());
  if (is_sequence(right)) return repeat(right, left.integer());
  return arithmetic(Operator::multiply, left, right);
}

Value modulo(const Value& left, const Value& right) {
  if (!left.is(Type::text)) return arithmetic(Operator::modulo, left, right);
  return format_percent(left.text(), right.is_tuple() ? right.list() : List(1, right));
}

Value concatenate(const Value& left, const Value& right) {
  Text text = to_text(left);
  print(right, text);
  return text;
}

std::partial_ordering compare(const Value& left, const Value& right) {
  spend(1);
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  if (left.is(Type::text)) {
    spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.text().view() <=> right.text().view();
  }
  if (!left.is(Type::list)) return left.number() <=> right.number();
  const auto [a, b] = std::ranges::mismatch(left.list(), right.list(), equal);
  if (a != left.list().end() && b != right.list().end()) return compare(*a, *b);
  return left.list().size() <=> right.list().size();
}

bool contains(const Value& container, const Value& wanted) {
  if (container.is(Type::dict)) return lookup(container.dict(), wanted) != nullptr;
  if (container.is(Type::text)) {
    return find_bytes(container.text().view(), wanted.text().view()) != Text::kEnd;
  }
  const Value items = iterate(container);
  return std::ranges::any_of(items.list(), [&](const Value& item) { return equal(item, wanted); });
}

std::optional<size_t> position_in(size_t size, int64_t index) {
  if (index < 0) index += static_cast<int64_t>(size);
  if (index < 0 || static_cast<size_t>(index) >= size) return std::nullopt;
  return index;
}

/// The byte offset that lies `characters` characters after `offset`.
size_t advance(const Text& text, size_t offset, size_t characters) {
  for (; characters > 0; --characters) offset += first_character(text.view().substr(offset)).size;
  return offset;
}

Text substring(const Text& text, size_t first, size_t count) {
  const size_t begin = advance(text, 0, first);
  return text.slice(begin, advance(text, begin, count));
}

/// A slice's bound, counted from the end if negative and held within the sequence.
int64_t slice_bound(const Value& bound, int64_t size, int64_t stride, int64_t fallback) {
  if (bound.is(Type::none)) return fallback;
  const int64_t index = bound.integer() + (bound.integer() < 0 ? size : 0);
  return stride > 0 ? std::clamp<int64_t>(index, 0, size)
                    : std::clamp<int64_t>(index, -1, size - 1);
}

}  // namespace

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add: return add(left, right);
    case Operator::multiply: return multiply(left, right);
    case Operator::modulo: return modulo(left, right);
    case Operator::concatenate: return concatenate(left, right);
    case Operator::equal: return equal(left, right);
    case Operator::not_equal: return !equal(left, right);
    case Operator::less: return std::is_lt(compare(left, right));
    case Operator::less_equal: return std::is_lteq(compare(left, right));
    case Operator::greater: return std::is_gt(compare(left, right));
    case Operator::greater_equal: return std::is_gteq(compare(left, right));
    case Operator::in: return contains(right, left);
    case Operator::not_in: return !contains(right, left);
    default: return arithmetic(op, left, right);
  }
}

int64_t truncated(const Value& number) {
  if (number.is_integral()) return number.integer();
  if (!(std::abs(number.number()) < 0x1p63)) fail_overflow();
  return static_cast<int64_t>(number.number());
}

Value attribute(const Value& value, std::string_view name) {
  if (value.is(Type::undefined)) {
    fail(Fault::bad_input, "cannot read '{}' of {}", name, value.describe());
  }
  Value found = value.is(Type::object) ? value.object().attribute(name) : bind_method(value, name);
  if (!found.is(Type::undefined)) return found;
  const Value* entry = value.is(Type::dict) ? lookup(value.dict(), name) : nullptr;
  return entry ? *entry : Undefined{name};
}

Value item(const Value& value, const Value& key) {
  if (value.is(Type::undefined)) value.fail_expecting("a list, a dict or a string");
  if (is_sequence(value) && key.is_integral()) {
    const std::optional<size_t> position = position_in(length(value), key.integer());
    if (!position) return {};
    if (value.is(Type::text)) return substring(value.text(), *position, 1);
    return value.list()[*position];
  }
  if (const Value* entry = value.is(Type::dict) ? lookup(value.dict(), key) : nullptr)
    return *entry;
  if (!key.is(Type::text)) return {};
  const std::string_view name = key.text().view();
  return value.is(Type::object) ? value.object().attribute(name) : bind_method(value, name);
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_sequence(value)) value.fail_expecting("a list or a string to slice");
  const auto size = static_cast<int64_t>(length(value));
  const int64_t stride = step.is(Type::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail(Fault::bad_input, "the step of a slice is zero");
  const int64_t first = slice_bound(start, size, stride, stride > 0 ? 0 : size - 1);
  const int64_t end = slice_bound(stop, size, stride, stride > 0 ? size : -1);
  if (value.is(Type::text) && stride == 1) {
    return substring(value.text(), first, std::max<int64_t>(end - first, 0));
  }
  const Value all = iterate(value);
  List chosen;
  for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) push(chosen, all.list()[i]);
  if (value.is(Type::text)) return join(chosen, Text());
  return {std::move(chosen), value.sequence()};
}

size_t length(const Value& value) {
  switch (value.type()) {
    case Type::undefined: return 0;
    case Type::text: return count_characters(value.text().view());
    case Type::list: return value.list().size();
    case Type::dict: return value.dict().size();
    default: value.fail_expecting("something with a length");
  }
}

Value iterate(const Value& value) {
  switch (value.type()) {
    case Type::undefined: return List();
    case Type::text: return split_characters(value.text());
    case Type::list: return value;
    case Type::dict: {
      List keys;
      for (const auto& entry : value.dict()) push(keys, entry.first);
      return keys;
    }
    default: value.fail_expecting("something to loop over");
  }
}

List items_of(const Dict& dict) {
  List items;
  for (const auto& [key, value] : dict) push(items, Value(List{key, value}, Sequence::tuple));
  return items;
}

List sorted(const List& items, const List& keys, bool descending) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    if (equal(keys[a], keys[b])) return false;  // even where they have no order, like two nones
    const std::partial_ordering ordering = compare(keys[a], keys[b]);
    if (ordering == std::partial_ordering::unordered) fail(Fault::bad_input, "cannot sort NaN");
    return descending ? std::is_gt(ordering) : std::is_lt(ordering);
  });
  List result;
  for (const size_t index : order) push(result, items[index]);
  return result;
}

}  // namespace quern::jinja
