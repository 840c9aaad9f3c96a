#pragma once

#include <vector>

#include "text/jinja/syntax.h"
#include "text/jinja/token_stream.h"

namespace quern::jinja {

/// Recursive descent over Jinja's expressions.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  using Rule = Expression (ExpressionParser::*)();

  /// One `element`, or a tuple of them when there is a comma.
  Expression tuple_of(Rule element);
  Expression expression();
  /// An expression without `a if b else c`, for where a tag gives `if` its own meaning.
  Expression disjunction();
  /// What a for loop or a set assigns to.
  Expression target();
  /// `name(arguments)` of a filter, whose `|` has been read.
  Expression filter(Expression subject);

  Expression literal(Value value) const;

 private:
  Expression conjunction();
  Expression negation();
  Expression operation(size_t level);
  Expression unary();
  Expression signed_operand();
  Expression primary();
  Expression constant_or_variable();
  Expression display(Expression::Kind kind, std::string_view closing);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  void read_arguments(Expression& call);

  template <typename... Operands>
  Expression node(Expression::Kind kind, Operands... operands) const;

  TokenStream& tokens_;
};

}  // namespace quern::jinja
