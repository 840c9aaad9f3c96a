#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/runtime.h"
#include "text/jinja/syntax.h"
#include "text/jinja/template.h"

namespace quern::jinja {
namespace {

using Kind = Expression::Kind;

/// Scopes are shared only so that a macro can tell whether the one it was defined in still lives.
std::shared_ptr<Scope> inside(const Scope& parent) {
  spend(2);
  return std::make_shared<Scope>(&parent);
}

void assign_to(const Expression& target, Value value, Scope& scope) {
  if (target.kind == Kind::variable) return scope.set(target.name, std::move(value));
  if (target.kind == Kind::attribute) {
    const Value owner = scope.get(target.operands[0].name);
    auto* names = owner.is(Type::object) ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
    if (!names) owner.fail_expecting("a namespace to assign into");
    return names->set(target.name, std::move(value));
  }
  const Value parts = iterate(value);
  if (parts.list().size() != target.operands.size()) {
    fail(Fault::bad_input, "cannot unpack {} values into {} names", parts.list().size(),
         target.operands.size());
  }
  for (size_t i = 0; i < parts.list().size(); ++i)
    assign_to(target.operands[i], parts.list()[i], scope);
}

void check_arguments(const Macro& macro, const Arguments& arguments) {
  if (arguments.positional.size() > macro.parameters.size()) {
    fail(Fault::bad_input, "macro '{}' takes at most {} arguments", macro.name,
         macro.parameters.size());
  }
  spend(macro.parameters.size() * arguments.named.size());
  for (const auto& [name, value] : arguments.named) {
    const auto unfilled = std::span(macro.parameters).subspan(arguments.positional.size());
    if (name != "caller" && std::ranges::count(unfilled, name, &Macro::Parameter::name) == 0) {
      fail(Fault::bad_input, "macro '{}' does not take '{}' here", macro.name, name);
    }
  }
}

size_t longest_list(const Dict& variables) {
  size_t longest = 0;
  for (const auto& [name, value] : variables) {
    if (value.is(Type::list)) longest = std::max(longest, value.list().size());
  }
  return longest;
}

class Evaluator {
 public:
  Evaluator() = default;
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// Namespaces alone can form cycles and unbounded chains, so they are emptied before any is
  /// freed.
  ~Evaluator() {
    for (const auto& names : namespaces_) names->clear();
  }

  Text render(const Block& body, const Dict& variables, const std::tm& now) {
    const Dict functions = global_functions(now);
    const auto scope = std::make_shared<Scope>(nullptr);
    scope->set("namespace",
               make_function([this](const Arguments& a) { return make_namespace(a); }));
    for (const Dict* names : {&functions, &variables}) {
      for (const auto& [name, value] : *names) scope->set(name.text().view(), value);
    }
    try {
      Text out;
      run(body, *scope, out);
      return out;
    } catch (const Error& error) {
      fail(error.fault(), "chat template, line {}: {}", line_, error.what());
    }
  }

 private:
  [[nodiscard]] Descent descend() {
    spend(1);
    if (depth_ >= kMaxCallDepth) {
      fail(Fault::bad_input, "recursion is more than {} levels deep, so it may never end",
           kMaxCallDepth);
    }
    return Descent(depth_);
  }

  Value make_namespace(const Arguments& arguments) {
    return {namespaces_.emplace_back(std::make_shared<Namespace>(make_dict(arguments)))};
  }

  // Statements

  Flow run(const Block& block, Scope& scope, Text& out) {
    const Descent descent = descend();
    for (const Statement& statement : block) {
      const Flow flow =
          std::visit([&](const auto& node) { return run(node, scope, out); }, statement.node);
      if (flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  static Flow run(Flow jump, Scope&, Text&) { return jump; }

  Flow run(const Output& output, Scope& scope, Text& out) {
    print(evaluate(output.value, scope), out);
    return Flow::onward;
  }

  Flow run(const If& choice, Scope& scope, Text& out) {
    for (const If::Branch& branch : choice.branches) {
      if (evaluate(branch.condition, scope).truthy()) return run(branch.body, scope, out);
    }
    return run(choice.otherwise, scope, out);
  }

  Flow run(const For& statement, Scope& scope, Text& out) {
    const Value items = iterate(evaluate(statement.items, scope));
    const auto loop = std::make_shared<Loop>(items, loop_condition(statement, scope));
    const Value loop_variable(loop, items.depth());
    const auto inner = inside(scope);
    bool reached_end_of_body = false;  // Jinja's meaning of "the loop ran", which decides `else`
    while (const Value* item = loop->advance()) {
      inner->clear();
      assign_to(statement.target, *item, *inner);
      inner->set("loop", loop_variable);
      const Flow flow = run(statement.body, *inner, out);
      if (flow == Flow::leave_loop) break;
      reached_end_of_body |= flow == Flow::onward;
    }
    loop->close();
    inner->clear();
    return reached_end_of_body ? Flow::onward : run(statement.otherwise, *inner, out);
  }

  Loop::Condition loop_condition(const For& statement, const Scope& scope) {
    if (statement.condition.value.truthy()) return nullptr;
    return [this, &statement, &scope](const Value& item) {
      Scope candidate(&scope);
      assign_to(statement.target, item, candidate);
      return evaluate(statement.condition, candidate).truthy();
    };
  }

  Flow run(const Set& set, Scope& scope, Text&) {
    assign_to(set.target, evaluate(set.value, scope), scope);
    return Flow::onward;
  }

  Flow run(const Capture& capture, Scope& scope, Text& out) {
    Text text;
    if (const Flow flow = run(capture.body, *inside(scope), text); flow != Flow::onward)
      return flow;
    captured_ = std::move(text);
    return run(capture.use, scope, out);
  }

  Flow run(const With& with, Scope& scope, Text& out) {
    const auto inner = inside(scope);
    for (const Set& set : with.bindings) assign_to(set.target, evaluate(set.value, scope), *inner);
    return run(with.body, *inner, out);
  }

  Flow run(const Macro& macro, Scope& scope, Text&) {
    scope.set(macro.name, close_over(macro, scope));
    return Flow::onward;
  }

  Flow run(const CallBlock& block, Scope& scope, Text& out) {
    const Value callee = evaluate(block.call.operands[0], scope);
    Arguments arguments = arguments_of(block.call, scope);
    arguments.named.emplace_back("caller", close_over(block.caller, scope));
    print(call(callee, arguments), out);
    return Flow::onward;
  }

  // Calls

  Value close_over(const Macro& macro, Scope& scope) {
    return make_function([this, &macro, home = scope.weak_from_this()](const Arguments& arguments) {
      const auto outer = home.lock();
      if (!outer) fail(Fault::unsupported, "macro '{}' is called outside its scope", macro.name);
      return expand(macro, arguments, *outer);
    });
  }

  Value expand(const Macro& macro, const Arguments& arguments, const Scope& outer) {
    check_arguments(macro, arguments);
    const auto scope = inside(outer);
    for (const auto& [name, value] : arguments.named) scope->set(name, value);
    for (size_t i = 0; i < macro.parameters.size(); ++i) {
      const auto& [name, fallback] = macro.parameters[i];
      if (i < arguments.positional.size()) {
        scope->set(name, arguments.positional[i]);
      } else if (std::ranges::none_of(arguments.named, [&](auto& n) { return n.first == name; })) {
        scope->set(name, evaluate(fallback, *scope));
      }
    }
    Text out;
    run(macro.body, *scope, out);
    return out;
  }

  static Value call(const Value& callee, const Arguments& arguments) {
    if (!callee.is(Type::object)) fail(Fault::bad_input, "cannot call {}", callee.describe());
    return callee.object().call(arguments);
  }

  Arguments arguments_of(const Expression& call, const Scope& scope) {
    Arguments arguments;
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      if (argument.kind == Kind::keyword) {
        arguments.named.emplace_back(argument.name, evaluate(argument, scope));
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    return arguments;
  }

  // Expressions

  Value evaluate(const Expression& expression, const Scope& scope) {
    const Descent descent = descend();
    line_ = expression.line;
    switch (expression.kind) {
      case Kind::literal: return expression.value;
      case Kind::variable: return scope.get(expression.name);
      case Kind::captured: return captured_;
      case Kind::list: return evaluate_all(expression, scope);
      case Kind::tuple: return {evaluate_all(expression, scope), Sequence::tuple};
      case Kind::dict: return evaluate_dict(expression, scope);
      case Kind::slice: {
        const List parts = evaluate_all(expression, scope);
        return slice(parts[0], parts[1], parts[2], parts[3]);
      }
      case Kind::conditional: {
        const bool holds = evaluate(expression.operands[1], scope).truthy();
        return evaluate(expression.operands[holds ? 0 : 2], scope);
      }
      default: return evaluate_on(evaluate(expression.operands[0], scope), expression, scope);
    }
  }

  /// The expressions that start from the value of their `first` operand.
  Value evaluate_on(Value first, const Expression& expression, const Scope& scope) {
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case Kind::attribute: return attribute(first, expression.name);
      case Kind::item: return item(first, operand(1));
      case Kind::call: return call(first, arguments_of(expression, scope));
      case Kind::filter:
        return apply_filter(expression.name, first, arguments_of(expression, scope));
      case Kind::test: return apply_test(expression.name, first, arguments_of(expression, scope));
      case Kind::logical_not: return !first.truthy();
      case Kind::logical_and: return first.truthy() ? operand(1) : first;
      case Kind::logical_or: return first.truthy() ? first : operand(1);
      case Kind::operation:
        for (size_t i = 0; i < expression.operators.size(); ++i) {
          first = apply(expression.operators[i], first, operand(i + 1));
        }
        return first;
      case Kind::comparison:
        for (size_t i = 0; i < expression.operators.size(); ++i) {
          Value next = operand(i + 1);
          if (!apply(expression.operators[i], first, next).truthy()) return false;
          first = std::move(next);
        }
        return true;
      default: return first;
    }
  }

  List evaluate_all(const Expression& expression, const Scope& scope) {
    List values;
    for (const Expression& operand : expression.operands)
      values.push_back(evaluate(operand, scope));
    return values;
  }

  Dict evaluate_dict(const Expression& expression, const Scope& scope) {
    const List parts = evaluate_all(expression, scope);
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) assign(dict, parts[i], parts[i + 1]);
    return dict;
  }

  int line_ = 1;
  int depth_ = 0;
  Value captured_;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace

Text render(std::string_view source, const Dict& variables, const std::tm& now, size_t base_steps) {
  const Block body = parse(source);
  const Budget budget(base_steps, longest_list(variables));
  return Evaluator().render(body, variables, now);
}

}  // namespace quern::jinja
