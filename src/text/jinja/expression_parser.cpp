#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace quern::jinja {
namespace {

using Kind = Expression::Kind;

struct Infix {
  size_t level;  // a higher one binds tighter
  std::string_view spelling;
  Operator op;
};

constexpr size_t kComparisonLevel = 0;
constexpr size_t kLevels = 5;
constexpr Infix kInfixes[] = {
    {0, "==", Operator::equal},      {0, "!=", Operator::not_equal},
    {0, "<", Operator::less},        {0, "<=", Operator::less_equal},
    {0, ">", Operator::greater},     {0, ">=", Operator::greater_equal},
    {0, "in", Operator::in},         {0, "not", Operator::not_in},
    {1, "+", Operator::add},         {1, "-", Operator::subtract},
    {2, "~", Operator::concatenate}, {3, "*", Operator::multiply},
    {3, "/", Operator::divide},      {3, "//", Operator::floor_divide},
    {3, "%", Operator::modulo},      {4, "**", Operator::power},
};

std::optional<Operator> accept_infix(TokenStream& tokens, size_t level) {
  for (const Infix& infix : kInfixes) {
    if (infix.level != level || !tokens.accept(infix.spelling)) continue;
    if (infix.op == Operator::not_in) tokens.expect("in");
    return infix.op;
  }
  return std::nullopt;
}

void adopt(Expression& parent, Expression child) {
  check_syntax_depth(child.height, child.line);
  parent.height = std::max(parent.height, child.height + 1);
  parent.operands.push_back(std::move(child));
}

Expression named(Expression expression, std::string name) {
  expression.name = std::move(name);
  return expression;
}

/// `x is divisibleby 3` needs no parentheses.
bool at_bare_argument(const TokenStream& tokens) {
  if (tokens.at("else") || tokens.at("or") || tokens.at("and")) return false;
  return tokens.at(Token::Kind::word) || tokens.at(Token::Kind::literal) || tokens.at("[") ||
         tokens.at("{");
}

}  // namespace

template <typename... Operands>
Expression ExpressionParser::node(Kind kind, Operands... operands) const {
  Expression result{.kind = kind, .line = tokens_.peek().line};
  (adopt(result, std::move(operands)), ...);
  return result;
}

Expression ExpressionParser::literal(Value value) const {
  return {.line = tokens_.peek().line, .value = std::move(value)};
}

Expression ExpressionParser::tuple_of(Rule element) {
  Expression first = (this->*element)();
  if (!tokens_.at(",")) return first;
  Expression tuple = node(Kind::tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(Token::Kind::close)) {
    adopt(tuple, (this->*element)());
  }
  return tuple;
}

Expression ExpressionParser::target() {
  const Descent descent = tokens_.descend();
  if (tokens_.accept("(")) {
    Expression targets = tuple_of(&ExpressionParser::target);
    tokens_.expect(")");
    return targets;
  }
  Expression variable = named(node(Kind::variable), tokens_.expect_name());
  if (!tokens_.accept(".")) return variable;
  return named(node(Kind::attribute, std::move(variable)), tokens_.expect_name());
}

Expression ExpressionParser::expression() {
  const Descent descent = tokens_.descend();
  Expression result = disjunction();
  while (tokens_.accept("if")) {
    result = node(Kind::conditional, std::move(result));
    adopt(result, disjunction());
    adopt(result, tokens_.accept("else") ? expression() : literal({}));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (tokens_.accept("or")) result = node(Kind::logical_or, std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (tokens_.accept("and")) result = node(Kind::logical_and, std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!tokens_.accept("not")) return operation(kComparisonLevel);
  const Descent descent = tokens_.descend();
  return node(Kind::logical_not, negation());
}

Expression ExpressionParser::operation(size_t level) {
  if (level == kLevels) return unary();
  Expression first = operation(level + 1);
  std::optional<Operator> op = accept_infix(tokens_, level);
  if (!op) return first;
  Expression chain =
      node(level == kComparisonLevel ? Kind::comparison : Kind::operation, std::move(first));
  for (; op; op = accept_infix(tokens_, level)) {
    chain.operators.push_back(*op);
    adopt(chain, operation(level + 1));
  }
  return chain;
}

Expression ExpressionParser::unary() {
  Expression result = signed_operand();
  while (true) {
    if (tokens_.accept("|")) {
      result = filter(std::move(result));
    } else if (tokens_.accept("is")) {
      result = test(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::signed_operand() {
  if (!tokens_.at("-") && !tokens_.at("+")) return postfix(primary());
  const Descent descent = tokens_.descend();
  Expression result = node(Kind::operation, literal(0));
  result.operators.push_back(tokens_.next().spelling == "-" ? Operator::subtract : Operator::add);
  adopt(result, signed_operand());
  return result;
}

Expression ExpressionParser::primary() {
  if (tokens_.at(Token::Kind::word)) return constant_or_variable();
  if (tokens_.at(Token::Kind::literal)) {
    const Value& first = tokens_.next().value;
    if (!first.is(Type::text)) return literal(first);
    Text adjacent = first.text();
    while (tokens_.peek().value.is(Type::text)) adjacent.append(tokens_.next().value.text());
    return literal(std::move(adjacent));
  }
  if (tokens_.accept("[")) return display(Kind::list, "]");
  if (tokens_.accept("{")) return display(Kind::dict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expecting("an expression");
  Expression inner = tokens_.at(")") ? node(Kind::tuple) : tuple_of(&ExpressionParser::expression);
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::constant_or_variable() {
  const std::string& word = tokens_.next().spelling;
  if (word == "true" || word == "True") return literal(true);
  if (word == "false" || word == "False") return literal(false);
  if (word == "none" || word == "None") return literal(None{});
  return named(node(Kind::variable), word);
}

Expression ExpressionParser::display(Kind kind, std::string_view closing) {
  Expression result = node(kind);
  while (!tokens_.at(closing)) {
    adopt(result, expression());
    if (kind == Kind::dict) {
      tokens_.expect(":");
      adopt(result, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(closing);
  return result;
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (tokens_.accept(".")) {
      subject = tokens_.peek().value.is(Type::integer)
                    ? node(Kind::item, std::move(subject), literal(tokens_.next().value))
                    : named(node(Kind::attribute, std::move(subject)), tokens_.expect_name());
    } else if (tokens_.accept("[")) {
      subject = subscript(std::move(subject));
    } else if (tokens_.at("(")) {
      subject = node(Kind::call, std::move(subject));
      read_arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? literal(None{}) : expression();
  };
  Expression result = node(Kind::item, std::move(subject));
  adopt(result, tokens_.at(":") ? literal(None{}) : expression());
  if (tokens_.accept(":")) {
    result.kind = Kind::slice;
    adopt(result, bound());
    adopt(result, tokens_.accept(":") ? bound() : literal(None{}));
  }
  tokens_.expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = named(node(Kind::filter, std::move(subject)), tokens_.expect_name());
  if (tokens_.at("(")) read_arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = tokens_.accept("not");
  Expression result = named(node(Kind::test, std::move(subject)), tokens_.expect_name());
  if (tokens_.at("(")) {
    read_arguments(result);
  } else if (at_bare_argument(tokens_)) {
    adopt(result, postfix(primary()));
  }
  if (negated) return node(Kind::logical_not, std::move(result));
  return result;
}

void ExpressionParser::read_arguments(Expression& call) {
  tokens_.expect("(");
  while (!tokens_.at(")")) {
    if (tokens_.at("=", 1)) {
      const std::string& name = tokens_.expect_name();
      tokens_.expect("=");
      adopt(call, named(node(Kind::keyword, expression()), name));
    } else {
      adopt(call, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(")");
}

}  // namespace quern::jinja
