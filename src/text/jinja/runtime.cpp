#include "text/jinja/runtime.h"

#include "base/error.h"
#include "text/jinja/budget.h"

namespace quern::jinja {
namespace {

/// Pays for comparing a name with those of a scope.
void spend_on_search(size_t names, std::string_view name) {
  spend_bytes(names * name.size());
}

Value or_undefined(const Value* value) {
  return value ? *value : Value();
}

}  // namespace

Value Scope::get(std::string_view name) const {
  for (const Scope* scope = this; scope; scope = scope->parent_) {
    spend_on_search(scope->variables_.size(), name);
    for (const auto& [known, value] : scope->variables_) {
      if (known == name) return value;
    }
  }
  return Undefined{name};
}

void Scope::set(std::string_view name, Value value) {
  spend_on_search(variables_.size(), name);
  for (auto& [known, old] : variables_) {
    if (known != name) continue;
    old = std::move(value);
    return;
  }
  variables_.emplace_back(name, std::move(value));
}

Value Namespace::attribute(std::string_view name) {
  return or_undefined(lookup(entries_, name));
}

const Value* Loop::at(size_t index) {
  while (index >= accepted_.size() && tested_ < items_.list().size()) {
    spend(1);
    const Value& item = items_.list()[tested_++];
    if (!condition_ || condition_(item)) accepted_.push_back(&item);
  }
  return index < accepted_.size() ? accepted_[index] : nullptr;
}

const Value* Loop::advance() {
  const Value* item = at(visited_);
  if (item) ++visited_;
  return item;
}

size_t Loop::length() {
  at(items_.list().size());
  return accepted_.size();
}

Value Loop::cycle_method() {
  return make_function([index = visited_ - 1](const Arguments& choices) {
    if (choices.positional.empty())
      fail(Fault::bad_input, "loop.cycle() has nothing to choose from");
    return choices.positional[index % choices.positional.size()];
  });
}

Value Loop::attribute(std::string_view name) {
  if (name == "index0") return visited_ - 1;
  if (name == "index") return visited_;
  if (name == "first") return visited_ == 1;
  if (name == "last") return at(visited_) == nullptr;
  if (name == "length") return length();
  if (name == "revindex0") return length() - visited_;
  if (name == "revindex") return length() - visited_ + 1;
  if (name == "previtem") return or_undefined(visited_ > 1 ? at(visited_ - 2) : nullptr);
  if (name == "nextitem") return or_undefined(at(visited_));
  return name == "cycle" ? cycle_method() : Value();
}

}  // namespace quern::jinja
