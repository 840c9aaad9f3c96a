#include "grammar/walk.h"

#include <algorithm>
#include <bit>
#include <ctime>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace quern::testing {

double processor_seconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

bool is_allowed(std::span<const uint32_t> mask, TokenId token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

bool allows(const Grammar& grammar, const Tokenizer& tokenizer, std::span<const TokenId> tokens) {
  const std::unique_ptr<Constraint> constraint = grammar.start();
  std::vector<uint32_t> mask(tokenizer.size() / 32 + 1);
  for (const TokenId token : tokens) {
    constraint->fill_mask(mask);
    if (!is_allowed(mask, token)) return false;
    constraint->accept(token);
  }
  return true;
}

Walker::Walker(const Tokenizer& tokenizer, std::vector<TokenId> stop_tokens, uint32_t seed)
    : stop_tokens_(std::move(stop_tokens)), mask_(tokenizer.size() / 32 + 1), random_(seed) {
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    const bool closes = bytes.size() == 1 && bytes.find_first_of("\"]}:") == 0;
    if (closes || tokenizer.find(bytes) == token) favourites_.push_back(token);
  }
}

std::vector<TokenId> Walker::walk(const Grammar& grammar) {
  std::vector<TokenId> tokens = walk(grammar, 100'000);
  if (!has_ended(tokens)) fail(Fault::internal, "a walk does not end");
  return tokens;
}

bool Walker::has_ended(std::span<const TokenId> tokens) const {
  return !tokens.empty() && std::ranges::count(stop_tokens_, tokens.back()) > 0;
}

std::vector<TokenId> Walker::walk(const Grammar& grammar, size_t longest) {
  const std::unique_ptr<Constraint> constraint = grammar.start();
  std::vector<TokenId> tokens;
  while (!has_ended(tokens) && tokens.size() < longest) {
    const double start = processor_seconds();
    constraint->fill_mask(mask_);
    mask_seconds_.push_back(processor_seconds() - start);
    constraint->accept(tokens.emplace_back(draw(mask_)));
  }
  return tokens;
}

TokenId Walker::draw(std::span<const uint32_t> mask) {
  std::vector<TokenId> favoured;
  if (random_() % 4 == 0) {
    std::ranges::copy_if(favourites_, std::back_inserter(favoured),
                         [&](TokenId token) { return is_allowed(mask, token); });
  }
  if (!favoured.empty()) return favoured[random_() % favoured.size()];
  int count = 0;
  for (const uint32_t word : mask) count += std::popcount(word);
  int rank = static_cast<int>(random_() % count);
  TokenId token = 0;
  for (; std::popcount(mask[token / 32]) <= rank; token += 32)
    rank -= std::popcount(mask[token / 32]);
  while (!is_allowed(mask, token) || rank-- > 0) ++token;
  return token;
}

}  // namespace quern::testing
