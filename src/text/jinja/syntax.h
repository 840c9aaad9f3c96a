// The syntax tree of a template.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace quern::jinja {

struct Expression {
  enum class Kind : uint8_t {
    // The comments list the operands.
    literal,
    variable,
    list,         // items...
    tuple,        // items...
    dict,         // key, value, key, value...
    attribute,    // subject
    item,         // subject, key
    slice,        // subject, start, stop, step
    call,         // callee, arguments...
    filter,       // subject, arguments...
    test,         // subject, arguments...
    keyword,      // value: a named argument
    operation,    // operands..., with an operator between each two, applied from the left
    comparison,   // likewise, but a < b < c is a < b and b < c
    logical_not,  // operand
    logical_and,  // left, right
    logical_or,   // left, right
    conditional,  // if true, condition, if false
    captured,     // the output of the enclosing set or filter block
  };

  Kind kind = Kind::literal;
  int line = 0;
  int height = 0;    // of this subtree; bounded, since freeing it recurses
  std::string name;  // of a variable, an attribute, a filter, a test or a named argument
  Value value;       // of a literal
  std::vector<Expression> operands;
  std::vector<Operator> operators;
};

struct Statement;
using Block = std::vector<Statement>;

/// Text between tags is the output of a literal.
struct Output {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Block body;
  };
  std::vector<Branch> branches;
  Block otherwise;
};

struct For {
  Expression target;  // a variable, or a tuple of targets
  Expression items;
  Expression condition;
  Block body;
  Block otherwise;
};

struct Set {
  Expression target;  // as in For, or an attribute of a namespace
  Expression value;
};

/// Renders `body`, then runs `use`, whose expression holds the output as Kind::captured.
struct Capture {
  Block body;
  Block use;
};

/// A scope of its own: `with` and `generation`.
struct With {
  std::vector<Set> bindings;
  Block body;
};

struct Macro {
  struct Parameter {
    std::string name;
    Expression fallback;
  };
  std::string name;
  std::vector<Parameter> parameters;
  Block body;
};

/// Calls a macro, handing it `caller`.
struct CallBlock {
  Macro caller;
  Expression call;
};

/// How a statement ends. As a statement of its own, `break` or `continue`.
enum class Flow : uint8_t { onward, next_iteration, leave_loop };

struct Statement {
  std::variant<Output, If, For, Set, Capture, With, Macro, CallBlock, Flow> node;
};

Block parse(std::string_view source);

}  // namespace quern::jinja
