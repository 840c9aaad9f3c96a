// Driving a constraint without a model.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "text/chat.h"

namespace quern::testing {

/// What this process has used, so that other programs do not spoil a timing.
double processor_seconds();

bool is_allowed(std::span<const uint32_t> mask, TokenId token);

/// Whether the mask allows each of `tokens` in turn.
bool allows(const Grammar& grammar, const Tokenizer& tokenizer, std::span<const TokenId> tokens);

/// Draws replies from the masks alone. It favours what closes things, so that they end.
class Walker {
 public:
  Walker(const Tokenizer& tokenizer, std::vector<TokenId> stop_tokens, uint32_t seed);

  /// Up to and including a stop token.
  std::vector<TokenId> walk(const Grammar& grammar);
  /// The same, unless that takes more than `longest` tokens.
  std::vector<TokenId> walk(const Grammar& grammar, size_t longest);
  bool has_ended(std::span<const TokenId> tokens) const;
  /// Of every mask so far.
  std::vector<double> mask_seconds() const { return mask_seconds_; }

 private:
  TokenId draw(std::span<const uint32_t> mask);

  std::vector<TokenId> stop_tokens_;
  std::vector<TokenId> favourites_;
  std::vector<uint32_t> mask_;
  std::mt19937 random_;
  std::vector<double> mask_seconds_;
};

}  // namespace quern::testing
