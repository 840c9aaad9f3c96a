// Tokens that are found by their spelling, before the rest of a text is cut into words.
#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "base/text_assets.h"
#include "text/tokenizer/marked_text.h"

namespace quern::tokenizer {

struct AddedToken {
  std::string spelling;
  TokenId id = 0;
  bool special = false;      // found in trusted text only
  bool single_word = false;  // not next to a word character
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;       // takes the white space after it
};

class AddedTokens {
 public:
  /// Plain text, then a token. The last segment of a text has no token.
  struct Segment {
    size_t begin;
    size_t end;
    const AddedToken* token;
  };

  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// Cuts at the leftmost tokens, taking the longest where several begin together.
  std::vector<Segment> cut(const MarkedText& text) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;
  const AddedToken* next_token(const MarkedText& text, size_t& at) const;

  std::vector<AddedToken> tokens_;  // ordered by spelling
  std::bitset<256> first_bytes_;
};

}  // namespace quern::tokenizer
