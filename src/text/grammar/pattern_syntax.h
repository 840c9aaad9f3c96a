// The regular part of ECMAScript's patterns, which JSON schemas use.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer/utf8.h"

namespace quern::grammar {

/// Ascending and disjoint.
using CharacterSet = std::vector<tokenizer::CodeRange>;

struct Expression {
  enum class Kind : uint8_t { character, sequence, choice, repeat, start, end };

  Kind kind = Kind::sequence;
  CharacterSet characters;
  std::vector<Expression> parts;  // a repeat has one
  uint64_t least = 0;
  uint64_t most = 0;
};

/// `pattern` is valid UTF-8. Throws Unenforceable if it is malformed, or looks around or back.
Expression parse_pattern(std::string_view pattern);

}  // namespace quern::grammar
