#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "text/jinja/expression_parser.h"
#include "text/jinja/syntax.h"
#include "text/jinja/token_stream.h"

namespace quern::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : tokens_(source), expressions_(tokens_) {}

  /// Reads up to one of the tags `ends`, whose name is left as the next token; with none, to the
  /// end.
  Block block(std::initializer_list<std::string_view> ends) {
    const Descent descent = tokens_.descend();
    Block statements;
    while (!tokens_.at(Token::Kind::end)) {
      const Token& token = tokens_.next();
      if (token.kind == Token::Kind::text) {
        statements.push_back({Output{expressions_.literal(token.value)}});
        continue;
      }
      if (token.kind == Token::Kind::begin_output) {
        statements.push_back({Output{expressions_.tuple_of(&ExpressionParser::expression)}});
      } else if (std::ranges::any_of(ends, [&](auto end) { return tokens_.at(end); })) {
        return statements;
      } else {
        statements.push_back(tag());
      }
      tokens_.expect_close();
    }
    if (!std::empty(ends)) tokens_.fail_expecting(fmt::format("'{}'", *std::rbegin(ends)));
    return statements;
  }

 private:
  // Each of these stops before the `%}` of its last tag.
  Statement tag() {
    if (tokens_.accept("if")) return {if_tag()};
    if (tokens_.accept("for")) return {for_tag()};
    if (tokens_.accept("set")) return set_tag();
    if (tokens_.accept("macro")) return {macro_tag()};
    if (tokens_.accept("call")) return {call_tag()};
    if (tokens_.accept("filter")) return {filter_tag()};
    if (tokens_.accept("with")) return {with_tag()};
    if (tokens_.accept("generation")) return {With{.body = sealed_body("endgeneration")}};
    if (in_loop_ && tokens_.accept("break")) return {Flow::leave_loop};
    if (in_loop_ && tokens_.accept("continue")) return {Flow::next_iteration};
    tokens_.fail_expecting("a tag that chat templates may use here");
  }

  Block body_until(std::initializer_list<std::string_view> ends) {
    tokens_.accept(":");
    tokens_.expect_close();
    return block(ends);
  }

  Block body(std::string_view end) {
    Block statements = body_until({end});
    tokens_.expect(end);
    return statements;
  }

  /// A body that `break` and `continue` cannot leave.
  Block sealed_body(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Block statements = body(end);
    in_loop_ = in_loop;
    return statements;
  }

  Block else_body(std::string_view end) {
    if (tokens_.accept("else")) return body(end);
    tokens_.expect(end);
    return {};
  }

  If if_tag() {
    If result;
    do {
      result.branches.push_back({expressions_.tuple_of(&ExpressionParser::disjunction),
                                 body_until({"elif", "else", "endif"})});
    } while (tokens_.accept("elif"));
    result.otherwise = else_body("endif");
    return result;
  }

  For for_tag() {
    For result{.target = expressions_.tuple_of(&ExpressionParser::target)};
    tokens_.expect("in");
    result.items = expressions_.tuple_of(&ExpressionParser::disjunction);
    result.condition =
        tokens_.accept("if") ? expressions_.expression() : expressions_.literal(true);
    const bool in_loop = std::exchange(in_loop_, true);
    result.body = body_until({"else", "endfor"});
    in_loop_ = in_loop;
    result.otherwise = else_body("endfor");
    return result;
  }

  Expression captured() const {
    return {.kind = Expression::Kind::captured, .line = tokens_.peek().line};
  }

  Expression filtered(Expression subject) {
    while (tokens_.accept("|")) subject = expressions_.filter(std::move(subject));
    return subject;
  }

  Statement set_tag() {
    Set set{.target = expressions_.tuple_of(&ExpressionParser::target)};
    if (tokens_.accept("=")) {
      set.value = expressions_.tuple_of(&ExpressionParser::expression);
      return {std::move(set)};
    }
    set.value = filtered(captured());
    Capture capture{.body = body("endset")};
    capture.use.push_back({std::move(set)});
    return {std::move(capture)};
  }

  Capture filter_tag() {
    Capture capture;
    capture.use.push_back({Output{filtered(expressions_.filter(captured()))}});
    capture.body = body("endfilter");
    return capture;
  }

  With with_tag() {
    With result;
    while (!tokens_.at(Token::Kind::close)) {
      if (!result.bindings.empty()) tokens_.expect(",");
      Expression target = expressions_.target();
      tokens_.expect("=");
      result.bindings.push_back({std::move(target), expressions_.expression()});
    }
    result.body = body("endwith");
    return result;
  }

  std::vector<Macro::Parameter> parameters() {
    std::vector<Macro::Parameter> result;
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!result.empty()) tokens_.expect(",");
      result.push_back({tokens_.expect_name(), tokens_.accept("=") ? expressions_.expression()
                                                                   : expressions_.literal({})});
    }
    return result;
  }

  Macro macro_tag() { return {tokens_.expect_name(), parameters(), sealed_body("endmacro")}; }

  CallBlock call_tag() {
    CallBlock result{.caller = {.name = "caller"}};
    if (tokens_.at("(")) result.caller.parameters = parameters();
    result.call = expressions_.expression();
    if (result.call.kind != Expression::Kind::call) tokens_.fail_expecting("a call");
    result.caller.body = sealed_body("endcall");
    return result;
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) {
  return StatementParser(source).block({});
}

}  // namespace quern::jinja
