// What a vocabulary puts around one text, or around and between two.
#pragma once

#include <span>
#include <vector>

#include "text/tokenizer.h"

namespace quern::tokenizer {

/// A special token, or the place of a text.
struct FramePart {
  static constexpr TokenId kFirstText = -2;
  static constexpr TokenId kSecondText = -3;

  TokenId id;
  TokenId type = 0;

  bool is_text() const { return id == kFirstText || id == kSecondText; }
};
using Frame = std::vector<FramePart>;

/// Cuts the texts' ends to fit `limit` tokens in all, the longer text first.
FramedTokens fill(const Frame& frame, std::span<const TokenId> first,
                  std::span<const TokenId> second, size_t limit);

}  // namespace quern::tokenizer
