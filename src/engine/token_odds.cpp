#include "engine/token_odds.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

using Part = TokenOdds::Part;

int64_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

Spelling spell(const Tokenizer& tokenizer, std::span<const TokenId> tokens, int silent) {
  Spelling spelling{.offsets = std::vector<int64_t>(silent + 1)};
  Utf8Stream characters;
  bool space_is_added = tokenizer.adds_leading_space();
  for (const TokenId token : tokens.subspan(silent)) {
    std::string_view bytes = tokenizer.bytes(token);
    if (!tokenizer.is_special(token) && std::exchange(space_is_added, false) &&
        bytes.starts_with(' ')) {
      bytes.remove_prefix(1);
    }
    const std::string piece = characters.push(bytes);
    spelling.text += piece;
    spelling.offsets.push_back(spelling.offsets.back() + characters_in(piece));
  }
  const std::string rest = characters.finish();
  spelling.text += rest;
  spelling.offsets.back() += characters_in(rest);
  return spelling;
}

void OddsLog::start_prompt(TokenId first, std::vector<int64_t> offsets) {
  entries_.push_back({.chosen = candidate({first}), .scored = false});
  settle(Part::prompt);
  characters_ = offsets.back();
  prompt_offsets_ = std::move(offsets);
}

void OddsLog::add_prompt_token(const Odds& odds) {
  add(odds, prompt_offsets_[entries_.size()]);
  settle(Part::prompt);
}

void OddsLog::add_generated_token(const Odds& odds, const ReplyDelta& delta) {
  const TokenOdds::Candidate& chosen = add(odds, characters_).chosen;
  characters_ += characters_in(delta.answer);
  const bool is_marker = tokenizer_->find(chosen.bytes) == chosen.token;
  if (!delta.answer.empty()) {
    settle(Part::answer);
    if (tokenizer_->is_special(chosen.token)) entries_.back().part = Part::other;
  } else if (delta.reasoning_token || !delta.reasoning.empty()) {
    settle(Part::reasoning);
  } else if (is_marker || !delta.tool_calls.empty() || delta.malformed_call) {
    settle(Part::other);
  }
}

void OddsLog::finish(const ReplyDelta& rest) {
  settle(rest.answer.empty() ? Part::other : Part::answer);
}

std::span<const TokenOdds> OddsLog::news() {
  return std::span(entries_).first(settled_).subspan(std::exchange(told_, settled_));
}

TokenOdds::Candidate OddsLog::candidate(const Odds::Entry& entry) const {
  return {entry.token, std::string(tokenizer_->bytes(entry.token)), entry.logprob};
}

TokenOdds& OddsLog::add(const Odds& odds, int64_t offset) {
  TokenOdds& entry = entries_.emplace_back(TokenOdds{candidate(odds.drawn)});
  entry.offset = offset;
  entry.alternatives.reserve(alternatives_);
  for (const Odds::Entry& other : std::span(odds.alternatives).first(alternatives_)) {
    if (other.token != kNoToken) entry.alternatives.push_back(candidate(other));
  }
  return entry;
}

void OddsLog::settle(Part part) {
  for (; settled_ < entries_.size(); ++settled_) entries_[settled_].part = part;
}

}  // namespace quern
