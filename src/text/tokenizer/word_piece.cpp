#include "text/tokenizer/word_piece.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace quern::tokenizer {
namespace {

/// The tokens that begin with `prefix`, without it, under the same ids.
TokenTable remainders(const TokenTable& tokens, std::string_view prefix) {
  StringList rests;
  for (TokenId id = 0; id < tokens.size(); ++id) {
    if (tokens[id].starts_with(prefix)) rests.set(id, tokens[id].substr(prefix.size()));
  }
  return TokenTable(std::move(rests));
}

class WordPiece final : public WordModel {
 public:
  WordPiece(TokenTable tokens, const WordPieceOptions& options)
      : tokens_(std::move(tokens)),
        continuations_(remainders(tokens_, options.continuation)),
        unknown_(tokens_.find(options.unknown)),
        longest_word_(options.longest_word) {
    if (unknown_ == kNoToken) {
      fail(Fault::bad_input, "the unknown token {} is not in the vocabulary",
           excerpt(options.unknown));
    }
    for (TokenId id = 0; id < tokens_.size(); ++id) {
      longest_token_ = std::max(longest_token_, tokens_[id].size());
    }
    // Finding a piece tries every length up to this one.
    constexpr size_t kLongestToken = 1024;
    if (longest_token_ > kLongestToken) {
      fail(Fault::bad_input, "a WordPiece token is longer than {} bytes", kLongestToken);
    }
  }

  const TokenTable& tokens() const override { return tokens_; }

  void encode(std::string_view word, std::vector<TokenId>& ids) const override {
    const size_t first = ids.size();
    if (!is_too_long(word) && spell(word, ids)) return;
    ids.resize(first);
    ids.push_back(unknown_);
  }

 private:
  bool is_too_long(std::string_view word) const {
    return word.size() > longest_word_ &&
           std::cmp_greater(std::ranges::count_if(word, begins_character), longest_word_);
  }

  bool spell(std::string_view word, std::vector<TokenId>& ids) const {
    for (const TokenTable* table = &tokens_; !word.empty(); table = &continuations_) {
      const TokenId id = longest_prefix(*table, word);
      if (id == kNoToken) return false;
      ids.push_back(id);
      word.remove_prefix((*table)[id].size());
    }
    return true;
  }

  /// Tokens are whole characters, so a prefix that ends inside one is never found.
  TokenId longest_prefix(const TokenTable& table, std::string_view word) const {
    for (size_t size = std::min(word.size(), longest_token_); size > 0; --size) {
      const TokenId id = table.find(word.substr(0, size));
      if (id != kNoToken) return id;
    }
    return kNoToken;
  }

  TokenTable tokens_;
  TokenTable continuations_;
  TokenId unknown_;
  size_t longest_word_;
  size_t longest_token_ = 0;  // in bytes
};

}  // namespace

std::unique_ptr<WordModel> make_word_piece(TokenTable tokens, const WordPieceOptions& options) {
  return std::make_unique<WordPiece>(std::move(tokens), options);
}

}  // namespace quern::tokenizer
