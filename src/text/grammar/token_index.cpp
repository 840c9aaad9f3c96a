#include "text/grammar/token_index.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace quern::grammar {
namespace {

using Entry = std::pair<std::string_view, uint32_t>;  // a token's bytes and id

std::optional<size_t> plain_length(std::string_view bytes) {
  const auto is_plain = [](uint8_t byte) {
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '>';
  };
  if (!std::ranges::all_of(bytes, is_plain) || tokenizer::find_invalid_utf8(bytes)) return {};
  const size_t length = std::ranges::count_if(bytes, tokenizer::begins_character);
  return length <= TokenIndex::kLongestPlain ? std::optional(length) : std::nullopt;
}

/// Of tokens with the same bytes, each gets a last node of its own.
std::vector<TrieNode> trie_of(std::vector<Entry> entries, uint32_t no_token) {
  std::ranges::sort(entries);
  std::vector<TrieNode> trie;
  std::vector<size_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].end = trie.size();
  };
  std::string_view previous;
  for (const auto& [bytes, token] : entries) {
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    climb_to(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      const auto depth = static_cast<uint16_t>(path.size());
      path.push_back(trie.size());
      trie.push_back({0, no_token, depth, static_cast<uint8_t>(bytes[depth])});
    }
    trie.back().token = token;
    previous = bytes;
  }
  climb_to(0);
  return trie;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, std::span<const TokenId> more_marks)
    : tokenizer_(tokenizer),
      is_mark_(tokenizer.size()),
      plain_up_to_(kLongestPlain + 1, Mask(no_token() / 32 + 1)) {
  std::vector<Entry> plain;
  std::vector<Entry> others;
  for (TokenId token = 0; token < size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    is_mark_[token] = bytes.empty() || bytes.size() > UINT16_MAX || tokenizer.is_special(token) ||
                      std::ranges::count(more_marks, token) > 0;
    if (is_mark_[token]) continue;
    longest_token_ = std::max(longest_token_, bytes.size());
    const std::optional<size_t> length = plain_length(bytes);
    (length ? plain : others).emplace_back(bytes, token);
    if (length) allow(plain_up_to_[*length], token);
  }
  for (size_t length = 1; length <= kLongestPlain; ++length) {
    Mask& mask = plain_up_to_[length];
    std::ranges::transform(mask, plain_up_to_[length - 1], mask.begin(), std::bit_or());
  }
  plain_trie_ = trie_of(std::move(plain), no_token());
  other_trie_ = trie_of(std::move(others), no_token());
}

const Mask& TokenIndex::plain_up_to(uint64_t characters) const {
  return plain_up_to_[std::min<uint64_t>(characters, kLongestPlain)];
}

}  // namespace quern::grammar
