#include "text/tokenizer/frame.h"

#include <algorithm>

#include "base/error.h"

namespace quern::tokenizer {
namespace {

using Tokens = std::span<const TokenId>;

/// The shorter text keeps up to half of the room, and the longer one takes the rest.
void share(Tokens& shorter, Tokens& longer, size_t room) {
  if (shorter.size() + longer.size() <= room) return;
  shorter = shorter.first(std::min(shorter.size(), room / 2));
  longer = longer.first(room - shorter.size());
}

}  // namespace

FramedTokens fill(const Frame& frame, Tokens first, Tokens second, size_t limit) {
  const size_t special = frame.size() - std::ranges::count_if(frame, &FramePart::is_text);
  if (limit < special) {
    fail(Fault::bad_input, "a limit of {} tokens leaves no room for the {} special ones", limit,
         special);
  }
  FramedTokens framed{.uncut_size = special + first.size() + second.size()};
  if (first.size() > second.size()) {
    share(second, first, limit - special);
  } else {
    share(first, second, limit - special);
  }
  framed.ids.reserve(std::min(framed.uncut_size, limit));
  framed.types.reserve(framed.ids.capacity());
  for (const FramePart& part : frame) {
    const Tokens text = part.id == FramePart::kFirstText ? first : second;
    const Tokens tokens = part.is_text() ? text : Tokens(&part.id, 1);
    framed.ids.insert(framed.ids.end(), tokens.begin(), tokens.end());
    framed.types.resize(framed.ids.size(), part.type);
  }
  return framed;
}

}  // namespace quern::tokenizer
