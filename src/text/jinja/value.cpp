#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/budget.h"

namespace quern::jinja {
namespace {

constexpr size_t kAllocationSteps = 4;

class Function final : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

bool equal_bytes(std::string_view left, std::string_view right) {
  spend_bytes(left.size() == right.size() ? left.size() : 0);
  return left == right;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* other = lookup(right, entry.first);
           return other && equal(entry.second, *other);
         });
}

}  // namespace

Value::Value(Text text) : data_(std::make_shared<const Text>(std::move(text))) {
  spend(kAllocationSteps);
}

Value::Value(List items, Sequence sequence) : sequence_(sequence) {
  spend(kAllocationSteps + items.size());
  for (const Value& item : items) nest_above(item.depth_);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) {
  spend(kAllocationSteps + 2 * entries.size());
  for (const auto& [key, value] : entries) nest_above(std::max(key.depth_, value.depth_));
  data_ = std::make_shared<const Dict>(std::move(entries));
}

Value::Value(std::shared_ptr<Object> object, int held_depth) : data_(std::move(object)) {
  spend(kAllocationSteps);
  nest_above(held_depth);
}

Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

void Value::nest_above(int held_depth) {
  if (held_depth >= kMaxValueDepth) {
    fail(Fault::bad_input, "a value is nested more than {} levels deep", kMaxValueDepth);
  }
  depth_ = std::max(depth_, held_depth + 1);
}

bool Value::truthy() const {
  switch (type()) {
    case Type::undefined:
    case Type::none: return false;
    case Type::text: return !text().empty();
    case Type::list: return !list().empty() || sequence_ == Sequence::generator;
    case Type::dict: return !dict().empty();
    case Type::object: return true;
    default: return number() != 0;
  }
}

int64_t Value::integer() const {
  if (!is_integral()) fail_expecting("an integer");
  return is(Type::boolean) ? std::get<bool>(data_) : std::get<int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) fail_expecting("a number");
  return is(Type::real) ? std::get<double>(data_) : static_cast<double>(integer());
}

const Text& Value::text() const {
  if (!is(Type::text)) fail_expecting("a string");
  return *std::get<std::shared_ptr<const Text>>(data_);
}

const List& Value::list() const {
  if (!is(Type::list)) fail_expecting("a list");
  return *std::get<std::shared_ptr<const List>>(data_);
}

const Dict& Value::dict() const {
  if (!is(Type::dict)) fail_expecting("a dict");
  return *std::get<std::shared_ptr<const Dict>>(data_);
}

Object& Value::object() const {
  if (!is(Type::object)) fail_expecting("a function or a namespace");
  return *std::get<std::shared_ptr<Object>>(data_);
}

std::string Value::describe() const {
  static constexpr std::array kTypes = {
      "an undefined value", "none",   "a boolean", "an integer", "a float",
      "a string",           "a list", "a dict",    "an object"};
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (!undefined || undefined->name.empty()) return kTypes.at(data_.index());
  return fmt::format("the undefined '{}'", undefined->name);
}

void Value::fail_expecting(std::string_view expected) const {
  fail(Fault::bad_input, "expected {}, got {}", expected, describe());
}

Value Arguments::get(size_t position, std::string_view name, const Value& fallback) const {
  if (position < positional.size()) return positional[position];
  for (const auto& [key, value] : named) {
    if (key == name) return value;
  }
  return fallback;
}

Value Arguments::keyword(std::string_view name) const {
  return get(positional.size(), name);
}

Value Object::call(const Arguments& /*arguments*/) {
  fail(Fault::bad_input, "only a function or a macro can be called");
}

Value make_function(std::function<Value(const Arguments&)> body, int held_depth) {
  return {std::make_shared<Function>(std::move(body)), held_depth};
}

void push(List& list, Value item) {
  if (list.size() >= kMaxItems) fail(Fault::bad_input, "a list has more than {} items", kMaxItems);
  list.push_back(std::move(item));
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Type::text: return equal_bytes(left.text().view(), right.text().view());
    case Type::list:
      return left.is_tuple() == right.is_tuple() &&
             std::ranges::equal(left.list(), right.list(), equal);
    case Type::dict: return equal_dicts(left.dict(), right.dict());
    case Type::object: return &left.object() == &right.object();
    default: return true;
  }
}

const Value* lookup(const Dict& dict, const Value& key) {
  if (key.is(Type::text)) return lookup(dict, key.text().view());
  for (const auto& [candidate, value] : dict) {
    if (equal(candidate, key)) return &value;
  }
  return nullptr;
}

const Value* lookup(const Dict& dict, std::string_view key) {
  for (const auto& [candidate, value] : dict) {
    if (!candidate.is(Type::text)) {
      spend(1);
    } else if (equal_bytes(candidate.text().view(), key)) {
      return &value;
    }
  }
  return nullptr;
}

void assign(Dict& dict, Value key, Value value) {
  const auto entry =
      std::ranges::find_if(dict, [&](const auto& other) { return equal(other.first, key); });
  if (entry == dict.end()) {
    dict.emplace_back(std::move(key), std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

}  // namespace quern::jinja
