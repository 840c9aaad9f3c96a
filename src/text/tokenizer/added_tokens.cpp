#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "text/tokenizer/regex.h"
#include "text/tokenizer/utf8.h"

namespace quern::tokenizer {
namespace {

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  static const Regex word_character(R"(\w)", Regex::Syntax::rust);
  const size_t before = begin > 0 ? character_before(text, begin).size : 0;
  const size_t after = end < text.size() ? character_at(text, end).size : 0;
  return !word_character.find(text.substr(begin - before, before)) &&
         !word_character.find(text.substr(end, after));
}

size_t skip_space_backward(std::string_view text, size_t at, size_t limit) {
  while (at > limit && is_white_space(character_before(text, at).code)) {
    at -= character_before(text, at).size;
  }
  return at;
}

size_t skip_space_forward(std::string_view text, size_t at) {
  while (at < text.size() && is_white_space(character_at(text, at).code)) {
    at += character_at(text, at).size;
  }
  return at;
}

/// The end of the run from `begin`, up to `limit`, whose bytes are all trusted or all untrusted.
size_t end_of_run(const MarkedText& text, size_t begin, size_t limit) {
  const bool trusted = text.trusted(begin, begin + 1);
  while (begin < limit && text.trusted(begin, begin + 1) == trusted) ++begin;
  return begin;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.spelling.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::spelling);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.spelling[0]));
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // those that go on after text[0, depth)
  for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_of = [depth](const AddedToken& token) -> uint8_t {
      return token.spelling[depth];
    };
    candidates =
        std::ranges::equal_range(candidates, static_cast<uint8_t>(text[depth]), {}, byte_of);
    while (!candidates.empty() && candidates.front().spelling.size() == depth + 1) {
      longest = &candidates.front();
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

/// Moves `at` to the start of the token that it returns.
const AddedToken* AddedTokens::next_token(const MarkedText& text, size_t& at) const {
  const std::string_view view = text.view();
  while (at < view.size()) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(view[at])] ? longest_prefix(view.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    if (token->special && !text.trusted(at, at + token->spelling.size())) {
      // The spelling is plain text, but it must not hide a trusted token that it overlaps.
      const size_t run_end = end_of_run(text, at, at + token->spelling.size());
      const bool trusted = text.trusted(at, run_end);
      token = trusted ? longest_prefix(view.substr(at, run_end - at)) : nullptr;
      if (token == nullptr) {
        at = trusted ? at + 1 : run_end;
        continue;
      }
    }
    const size_t end = at + token->spelling.size();
    if (!token->single_word || stands_alone(view, at, end)) return token;
    at = end;
  }
  return nullptr;
}

std::vector<AddedTokens::Segment> AddedTokens::cut(const MarkedText& text) const {
  std::vector<Segment> segments;
  size_t plain_begin = 0;
  size_t at = 0;
  while (const AddedToken* token = next_token(text, at)) {
    const size_t plain_end = token->lstrip ? skip_space_backward(text.view(), at, plain_begin) : at;
    segments.push_back({plain_begin, std::max(plain_begin, plain_end), token});
    // The search goes on inside stripped white space, as it does in Hugging Face's tokenizers.
    at += token->spelling.size();
    plain_begin = token->rstrip ? skip_space_forward(text.view(), std::max(at, plain_begin)) : at;
  }
  segments.push_back({plain_begin, text.size(), nullptr});
  return segments;
}

}  // namespace quern::tokenizer
