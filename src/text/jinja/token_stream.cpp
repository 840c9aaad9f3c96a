#include "text/jinja/token_stream.h"

#include <fmt/format.h>

namespace quern::jinja {

const Token& TokenStream::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool TokenStream::at(std::string_view spelling, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::word || token.kind == Token::Kind::symbol) &&
         token.spelling == spelling;
}

bool TokenStream::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  next();
  return true;
}

void TokenStream::expect(std::string_view spelling) {
  if (!accept(spelling)) fail_expecting(fmt::format("'{}'", spelling));
}

const std::string& TokenStream::expect_name() {
  if (!at(Token::Kind::word)) fail_expecting("a name");
  return next().spelling;
}

void TokenStream::expect_close() {
  if (!at(Token::Kind::close)) fail_expecting("the end of the tag");
  next();
}

void TokenStream::fail_expecting(std::string_view expected) const {
  const std::string_view quote = at(Token::Kind::end) || at(Token::Kind::literal) ? "" : "'";
  fail_syntax(peek().line,
              fmt::format("expected {0}, got {1}{2:.60}{1}", expected, quote, peek().spelling));
}

Descent TokenStream::descend() {
  check_syntax_depth(depth_, peek().line);
  return Descent(depth_);
}

void check_syntax_depth(int depth, int line) {
  if (depth < kMaxSyntaxDepth) return;
  fail_syntax(line, fmt::format("the syntax is nested more than {} levels deep", kMaxSyntaxDepth));
}

}  // namespace quern::jinja
