#include "engine/token_chain.h"

#include <algorithm>
#include <bit>
#include <random>
#include <string_view>
#include <utility>

namespace quern {
namespace {

PrefixKey salt() {
  static const PrefixKey chosen = [] {
    std::random_device device;
    std::uniform_int_distribution<uint64_t> any;
    return PrefixKey{any(device), any(device)};
  }();
  return chosen;
}

uint64_t digest_of(const Excerpt& excerpt) {
  const std::string_view bytes(reinterpret_cast<const char*>(excerpt.soft_tokens.data()),
                               excerpt.soft_tokens.size() * sizeof(float));
  return std::hash<std::string_view>()(bytes);
}

}  // namespace

TokenChain::TokenChain(std::vector<TokenId> tokens, Placements media, int longest)
    : tokens_(std::move(tokens)), media_(std::move(media)) {
  tokens_.reserve(longest);
  for (const Placement& placed : media_) digests_.push_back(digest_of(*placed.excerpt));
  page_keys_.reserve(longest / kPageSize + 1);
  page_keys_.push_back(salt());
  for (int end = kPageSize; end <= size(); end += kPageSize) page_keys_.push_back(key(end));
}

void TokenChain::push_back(TokenId token) {
  tokens_.push_back(token);
  if (size() % kPageSize == 0) page_keys_.push_back(key(size()));
}

uint64_t TokenChain::label(int position) const {
  constexpr uint64_t kSoft = uint64_t{1} << 63;
  const Placement* placed = placement_at(media_, position);
  if (placed == nullptr) return tokens_[position];
  return kSoft | (digests_[placed - media_.data()] + (position - placed->position));
}

PrefixKey TokenChain::key(int length) const {
  const int pages = std::min(length / kPageSize, static_cast<int>(page_keys_.size()) - 1);
  PrefixKey digest = page_keys_[pages];
  for (int position = pages * kPageSize; position < length; ++position) {
    const uint64_t next = label(position);
    digest = {mix_bits(digest.low ^ next), mix_bits(digest.high + std::rotl(next, 32))};
  }
  return digest;
}

}  // namespace quern
