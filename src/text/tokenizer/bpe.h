// Byte-pair encoding: start from characters, and keep joining the neighbours of lowest rank, the
// leftmost first.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/word_model.h"

namespace quern::tokenizer {

/// Hugging Face's rule: only listed pairs merge, in the order of the list.
struct MergeList {
  StringList halves;  // left, right, left, right, ...

  /// Takes "left right".
  void push_line(std::string_view line);
};

/// The rule of tiktoken and SentencePiece: any pair that spells a token merges, at its rank.
struct TokenRanks {
  static constexpr uint32_t kNever = UINT32_MAX;
  std::vector<uint32_t> of_token;
};

struct BpeOptions {
  bool whole_words = false;  // a word that is a token is taken without merging
  /// Tokens that no merge makes, so that plain text cannot spell them.
  std::vector<TokenId> special;

  // A character that is no token becomes the first of these that applies, or else an error.
  bool byte_tokens = false;
  TokenId unknown = kNoToken;
  bool drop_unknown = false;

  bool fuse_unknown = false;  // a run of such characters gives one `unknown`
};

std::unique_ptr<WordModel> make_bpe(TokenTable tokens, std::variant<MergeList, TokenRanks> rule,
                                    BpeOptions options);

}  // namespace quern::tokenizer
