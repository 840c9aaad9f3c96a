// Flat tables: a vocabulary has hundreds of thousands of entries, and each takes no allocation.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text_assets.h"

namespace quern::tokenizer {

inline constexpr TokenId kNoToken = -1;
/// Bounds the memory that one id in a damaged file can claim.
inline constexpr TokenId kMostTokens = 1 << 22;

/// Strings by index, in one buffer.
class StringList {
 public:
  size_t size() const { return spans_.size(); }
  /// Empty where nothing was set.
  std::string_view operator[](size_t index) const {
    if (index >= spans_.size()) return {};
    return {buffer_.data() + spans_[index].begin, spans_[index].size};
  }
  void set(size_t index, std::string_view text);
  void push_back(std::string_view text) { set(size(), text); }

 private:
  struct Span {
    uint32_t begin = 0;
    uint32_t size = 0;
  };
  std::string buffer_;
  std::vector<Span> spans_;
};

/// Tokens by id and ids by token.
class TokenTable {
 public:
  /// `tokens` must be valid UTF-8. Of two that are equal, the later is found.
  explicit TokenTable(StringList tokens);

  TokenId size() const { return static_cast<TokenId>(tokens_.size()); }
  std::string_view operator[](TokenId id) const { return tokens_[id]; }
  /// kNoToken when there is none.
  TokenId find(std::string_view token) const;

 private:
  struct Slot {
    uint32_t hash = 0;
    TokenId id = kNoToken;
  };
  size_t slot_of(std::string_view token, uint32_t hash) const;

  StringList tokens_;
  std::vector<Slot> slots_;
};

/// What two neighbouring tokens become. The lowest rank merges first.
struct Merge {
  uint32_t rank = 0;
  TokenId result = kNoToken;
};

class MergeTable {
 public:
  /// Takes at most `capacity` pairs.
  explicit MergeTable(size_t capacity);

  void set(TokenId left, TokenId right, Merge merge) {
    slots_[slot_of(left, right)] = {left, right, merge};
  }
  Merge find(TokenId left, TokenId right) const { return slots_[slot_of(left, right)].merge; }

 private:
  struct Slot {
    TokenId left = kNoToken;
    TokenId right = kNoToken;
    Merge merge;
  };
  size_t slot_of(TokenId left, TokenId right) const;

  std::vector<Slot> slots_;
};

/// Fibonacci hashing.
inline uint32_t hash_pair(uint32_t left, uint32_t right) {
  return ((uint64_t{left} << 24 ^ right) * 0x9E3779B97F4A7C15) >> 32;
}

}  // namespace quern::tokenizer
