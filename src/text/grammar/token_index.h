// A vocabulary, arranged for finding the tokens that a grammar allows.
//
// Inside a string, nearly all are allowed. So the plain ones, which hold only whole characters and
// none that can end or escape anything, are kept apart as ready masks. That leaves a few thousand
// to be tried. A character is plain unless it is a control, a quote, a backslash, or the > that
// ends a tag.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizer.h"

namespace quern::grammar {

/// Bit t % 32 of word t / 32 stands for token t.
using Mask = std::vector<uint32_t>;

inline void allow(Mask& mask, uint32_t token) {
  mask[token / 32] |= 1U << (token % 32);
}

/// A trie is a list of these, each before its descendants.
struct TrieNode {
  uint32_t end;    // of its descendants
  uint32_t token;  // that ends here, or the index's `no_token`
  uint16_t depth;  // 0 for a token's first byte
  uint8_t byte;
};

class TokenIndex {
 public:
  /// In characters. Longer tokens do not count as plain.
  static constexpr size_t kLongestPlain = 32;

  /// Special tokens, those without text, and `more_marks` are marks. `tokenizer` must outlive it.
  TokenIndex(const Tokenizer& tokenizer, std::span<const TokenId> more_marks);

  int size() const { return static_cast<int>(is_mark_.size()); }
  /// Its bit is in a spare word at the end of each mask, so it can be set without a test.
  uint32_t no_token() const { return (size() + 31) / 32 * 32; }
  size_t longest_token() const { return longest_token_; }
  bool is_mark(TokenId token) const { return token >= size() || is_mark_[token]; }
  std::string_view bytes(TokenId token) const { return tokenizer_.bytes(token); }

  /// The plain tokens of at most so many characters.
  const Mask& plain_up_to(uint64_t characters) const;
  std::span<const TrieNode> plain_trie() const { return plain_trie_; }
  std::span<const TrieNode> other_trie() const { return other_trie_; }

 private:
  const Tokenizer& tokenizer_;
  std::vector<bool> is_mark_;
  size_t longest_token_ = 0;  // in bytes
  std::vector<Mask> plain_up_to_;
  std::vector<TrieNode> plain_trie_;
  std::vector<TrieNode> other_trie_;
};

}  // namespace quern::grammar
