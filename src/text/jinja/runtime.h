// The mutable state of a rendering.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace quern::jinja {

/// The variables of a template, a loop body or a macro call. Names must outlive it.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}

  Value get(std::string_view name) const;
  void set(std::string_view name, Value value);
  void clear() { variables_.clear(); }

 private:
  const Scope* parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
};

/// What namespace() returns: the one way to carry a value out of a loop.
class Namespace final : public Object {
 public:
  explicit Namespace(Dict entries) : entries_(std::move(entries)) {}

  Value attribute(std::string_view name) override;
  void set(std::string_view name, Value value) { assign(entries_, Text(name), std::move(value)); }
  void clear() { entries_.clear(); }

 private:
  Dict entries_;
};

/// The variable `loop`. Like Jinja's it tests an item only when it must, since the loop's body may
/// change what the condition reads.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;

  /// An empty condition accepts every item.
  Loop(Value items, Condition condition)
      : items_(std::move(items)), condition_(std::move(condition)) {}

  /// Moves to the first item, then to each next one. Null at the end.
  const Value* advance();
  /// Lets go of the condition, whose scope this object may outlive in a namespace.
  void close() { condition_ = nullptr; }

  Value attribute(std::string_view name) override;

 private:
  /// The accepted item at `index`, or null.
  const Value* at(size_t index);
  size_t length();
  Value cycle_method();

  Value items_;
  Condition condition_;
  std::vector<const Value*> accepted_;
  size_t tested_ = 0;
  size_t visited_ = 0;  // the current item included
};

}  // namespace quern::jinja
