#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace quern::jinja {

struct Token {
  enum class Kind : uint8_t {
    text,          // between tags
    begin_output,  // {{
    begin_tag,     // {%
    close,         // }} or %}
    word,          // a name or a keyword
    symbol,
    literal,  // a string or a number
    end,
  };

  Kind kind;
  int line;
  std::string spelling;
  Value value;  // of text and literals
};

/// Applies white space control, with trim_blocks and lstrip_blocks on. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void fail_syntax(int line, std::string_view problem);

}  // namespace quern::jinja
