// The tests that follow `is`.
#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quern::jinja {
namespace {

template <Type Wanted>
bool has_type(const Value& value, const Arguments&) {
  return value.is(Wanted);
}

template <bool Wanted>
bool is_boolean(const Value& value, const Arguments&) {
  return value.is(Type::boolean) && value.truthy() == Wanted;
}

template <Operator Op>
bool holds(const Value& value, const Arguments& arguments) {
  return apply(Op, value, arguments.get(0, "other")).truthy();
}

template <int Remainder>
bool has_parity(const Value& value, const Arguments&) {
  return equal(apply(Operator::modulo, value, 2), Remainder);
}

template <Case Wanted, Case Opposite>
bool has_case(const Value& value, const Arguments&) {
  const Text text = to_text(value);
  return change_case(text, Wanted).view() == text.view() &&
         change_case(text, Opposite).view() != text.view();
}

bool is_defined(const Value& value, const Arguments&) {
  return !value.is(Type::undefined);
}

bool is_number(const Value& value, const Arguments&) {
  return value.is_number();
}

// Jinja's undefined acts as an empty collection, and so passes this test and the next two.
bool is_iterable(const Value& value, const Arguments&) {
  return value.is(Type::undefined) || value.is(Type::text) || value.is(Type::list) ||
         value.is(Type::dict);
}

bool is_sequence(const Value& value, const Arguments& arguments) {
  return is_iterable(value, arguments) && value.sequence() != Sequence::generator;
}

bool is_callable(const Value& value, const Arguments&) {
  return value.is(Type::undefined) || (value.is(Type::object) && value.object().is_callable());
}

bool is_divisible(const Value& value, const Arguments& arguments) {
  return equal(apply(Operator::modulo, value, arguments.get(0, "num")), 0);
}

bool is_same(const Value& value, const Arguments& arguments) {
  const Value other = arguments.get(0, "other");
  if (value.type() != other.type()) return false;
  if (value.is(Type::list)) return &value.list() == &other.list();
  return value.is(Type::dict) ? &value.dict() == &other.dict() : equal(value, other);
}

constexpr Builtin<bool> kTests[] = {
    {"defined", is_defined},
    {"undefined", has_type<Type::undefined>},
    {"none", has_type<Type::none>},
    {"boolean", has_type<Type::boolean>},
    {"integer", has_type<Type::integer>},
    {"float", has_type<Type::real>},
    {"string", has_type<Type::text>},
    {"mapping", has_type<Type::dict>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"number", is_number},
    {"iterable", is_iterable},
    {"sequence", is_sequence},
    {"callable", is_callable},
    {"even", has_parity<0>},
    {"odd", has_parity<1>},
    {"divisibleby", is_divisible},
    {"lower", has_case<Case::lower, Case::upper>},
    {"upper", has_case<Case::upper, Case::lower>},
    {"sameas", is_same},
    {"in", holds<Operator::in>},
    {"==", holds<Operator::equal>},
    {"eq", holds<Operator::equal>},
    {"equalto", holds<Operator::equal>},
    {"!=", holds<Operator::not_equal>},
    {"ne", holds<Operator::not_equal>},
    {"<", holds<Operator::less>},
    {"lt", holds<Operator::less>},
    {"lessthan", holds<Operator::less>},
    {"<=", holds<Operator::less_equal>},
    {"le", holds<Operator::less_equal>},
    {">", holds<Operator::greater>},
    {"gt", holds<Operator::greater>},
    {"greaterthan", holds<Operator::greater>},
    {">=", holds<Operator::greater_equal>},
    {"ge", holds<Operator::greater_equal>},
};

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Builtin<bool>* test = find_builtin<bool>(kTests, name);
  if (!test) fail(Fault::unsupported, "there is no test named '{:.60}'", name);
  return test->function(subject, arguments);
}

}  // namespace quern::jinja
