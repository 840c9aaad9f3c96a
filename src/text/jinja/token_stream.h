#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/lexer.h"

namespace quern::jinja {

/// The parsers' position among the tokens.
class TokenStream {
 public:
  explicit TokenStream(std::string_view source) : tokens_(tokenize(source)) {}

  /// Past the last token, these keep giving `end`.
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& next();

  bool at(Token::Kind kind) const { return peek().kind == kind; }
  /// Whether this word or symbol comes next.
  bool at(std::string_view spelling, size_t ahead = 0) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  const std::string& expect_name();
  void expect_close();

  [[noreturn]] void fail_expecting(std::string_view expected) const;

  /// Counts one level of the parsers' recursion for as long as the result lives.
  [[nodiscard]] Descent descend();

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

void check_syntax_depth(int depth, int line);

}  // namespace quern::jinja
