// Cutting a text into words, which no token crosses.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer/regex.h"

namespace quern::tokenizer {

struct Word {
  std::string_view text;  // never empty, and valid only during the call that it is passed to
  bool first = false;     // begins the whole input
};
using WordSink = std::function<void(Word)>;
using PreTokenizer = std::function<void(Word, const WordSink&)>;

/// What becomes of the matches of a pattern.
enum class Delimiters : uint8_t {
  removed,
  isolated,
  merged_with_previous,
  merged_with_next,
  contiguous,  // isolated, but neighbouring matches stay together
};

/// With `invert`, the text between the matches is the delimiter.
PreTokenizer split(Regex pattern, Delimiters delimiters = Delimiters::isolated,
                   bool invert = false);
PreTokenizer split_digits(bool individually);
/// The rule that tokenizer.json's ByteLevel has built in.
PreTokenizer split_as_gpt2();
/// At white space, which is dropped, and around each punctuation mark.
PreTokenizer split_as_bert();

enum class Prefix : uint8_t { never, first, always };

/// Writes each space as `mark`, and puts one before words that do not begin with one.
PreTokenizer mark_spaces(std::string mark, Prefix prefix);
/// See `to_byte_level`.
PreTokenizer spell_bytes();

void pre_tokenize(Word word, std::span<const PreTokenizer> steps, const WordSink& emit);

}  // namespace quern::tokenizer
