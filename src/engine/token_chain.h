// A sequence's tokens and media, and the names that they give to its pages.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/placement.h"

namespace quern {

/// A digest of a sequence from its start to some position. It has 128 bits and is salted anew in
/// each process, so that different prefixes do not meet by chance or by a client's design.
struct PrefixKey {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const PrefixKey&) const = default;
};

/// Allocates only when it is built.
class TokenChain {
 public:
  /// `media` must have their soft tokens. The chain may grow to `longest` tokens.
  TokenChain(std::vector<TokenId> tokens, Placements media, int longest);

  int size() const { return static_cast<int>(tokens_.size()); }
  std::span<const TokenId> tokens() const { return tokens_; }
  const Placements& media() const { return media_; }
  void push_back(TokenId token);

  /// What stands at a position: a token's id, or a digest of a whole excerpt and the place in it.
  uint64_t label(int position) const;
  /// Of the first `length` positions. At the end of a page it is only looked up.
  PrefixKey key(int length) const;

 private:
  std::vector<TokenId> tokens_;
  Placements media_;
  std::vector<uint64_t> digests_;     // one for each placement
  std::vector<PrefixKey> page_keys_;  // of the first 0, 1, 2... pages
};

}  // namespace quern
