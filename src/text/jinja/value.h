// The values of a template. All are immutable and cheap to copy; only a namespace ever changes.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace quern::jinja {

class Value;
class Object;
struct Arguments;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // in order of insertion, each key once

struct Undefined {
  std::string_view name;  // of the variable or attribute, in the template's syntax tree
};
struct None {};

/// The Python types that a List stands for. A generator is true even when it is empty.
enum class Sequence : uint8_t { list, tuple, generator };

enum class Type : uint8_t { undefined, none, boolean, integer, real, text, list, dict, object };

class Value {
 public:
  Value(Undefined undefined = {}) : data_(undefined) {}
  Value(None none) : data_(none) {}
  Value(std::same_as<bool> auto boolean) : data_(boolean) {}
  Value(int integer) : data_(int64_t{integer}) {}
  Value(int64_t integer) : data_(integer) {}
  Value(size_t integer) : data_(static_cast<int64_t>(integer)) {}
  Value(double real) : data_(real) {}
  Value(Text text);
  Value(List items, Sequence sequence = Sequence::list);
  Value(Dict entries);
  /// `held_depth` is the depth of the value that the object keeps alive, if any.
  Value(std::shared_ptr<Object> object, int held_depth = 0);

  // Out of line: inlining the variant's copies doubles the size of everything that uses one.
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  Type type() const { return static_cast<Type>(data_.index()); }
  bool is(Type other) const { return type() == other; }
  bool is_integral() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integral() || is(Type::real); }
  bool is_tuple() const { return sequence_ == Sequence::tuple; }
  /// Neither undefined nor none.
  bool is_given() const { return !is(Type::undefined) && !is(Type::none); }
  bool truthy() const;
  Sequence sequence() const { return sequence_; }
  int depth() const { return depth_; }

  // Each of these fails on another type.
  int64_t integer() const;  // of a boolean too
  double number() const;
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;

  /// For messages: "a string", "the undefined 'x'".
  std::string describe() const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

 private:
  void nest_above(int held_depth);

  // In the order of Type.
  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
  Sequence sequence_ = Sequence::list;
  int depth_ = 0;  // bounded, since comparing, printing and freeing a value all recurse
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  /// The argument given at `position` or as `name`.
  Value get(size_t position, std::string_view name, const Value& fallback = {}) const;
  Value keyword(std::string_view name) const;
};

/// A function, a macro, a namespace or a loop.
class Object {
 public:
  virtual ~Object() = default;
  virtual Value attribute(std::string_view /*name*/) { return {}; }
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
};

Value make_function(std::function<Value(const Arguments&)> body, int held_depth = 0);

/// Appends to a list, within the limit on its length.
void push(List& list, Value item);

/// Python's ==.
bool equal(const Value& left, const Value& right);

/// Null when the key is absent.
const Value* lookup(const Dict& dict, const Value& key);
const Value* lookup(const Dict& dict, std::string_view key);
void assign(Dict& dict, Value key, Value value);

}  // namespace quern::jinja
