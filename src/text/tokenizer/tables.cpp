#include "text/tokenizer/tables.h"

#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"

namespace quern::tokenizer {
namespace {

/// A power of two that leaves at least a third of the slots free.
size_t slots_for(size_t entries) {
  return std::bit_ceil(entries + entries / 2 + 1);
}

/// Linear probing: the first slot from `hash` on that satisfies `stop`.
template <typename Slot, typename Stop>
size_t probe(const std::vector<Slot>& slots, uint32_t hash, Stop stop) {
  size_t at = (uint64_t{hash} * slots.size()) >> 32;
  while (!stop(slots[at])) at = (at + 1) & (slots.size() - 1);
  return at;
}

uint32_t hash_text(std::string_view text) {
  return std::hash<std::string_view>{}(text);
}

}  // namespace

void StringList::set(size_t index, std::string_view text) {
  if (buffer_.size() + text.size() > UINT32_MAX) {
    fail(Fault::unsupported, "the vocabulary holds more than 4 GiB of text");
  }
  if (index >= spans_.size()) spans_.resize(index + 1);
  spans_[index] = {static_cast<uint32_t>(buffer_.size()), static_cast<uint32_t>(text.size())};
  buffer_ += text;
}

TokenTable::TokenTable(StringList tokens)
    : tokens_(std::move(tokens)), slots_(slots_for(tokens_.size())) {
  for (TokenId id = 0; id < size(); ++id) {
    const std::string_view token = tokens_[id];
    if (token.empty()) continue;
    const uint32_t hash = hash_text(token);
    slots_[slot_of(token, hash)] = {hash, id};
  }
}

TokenId TokenTable::find(std::string_view token) const {
  return slots_[slot_of(token, hash_text(token))].id;
}

size_t TokenTable::slot_of(std::string_view token, uint32_t hash) const {
  return probe(slots_, hash, [&](const Slot& slot) {
    return slot.id == kNoToken || (slot.hash == hash && tokens_[slot.id] == token);
  });
}

MergeTable::MergeTable(size_t capacity) : slots_(slots_for(capacity)) {}

size_t MergeTable::slot_of(TokenId left, TokenId right) const {
  return probe(slots_, hash_pair(left, right), [&](const Slot& slot) {
    return slot.left == kNoToken || (slot.left == left && slot.right == right);
  });
}

}  // namespace quern::tokenizer
