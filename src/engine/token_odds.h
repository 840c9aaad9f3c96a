// Log-probabilities as clients read them: with each token's bytes, and its place in the text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "graph/sampling.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace quern {

/// A token, with the model's own log-probabilities at its place.
struct TokenOdds {
  struct Candidate {
    TokenId token = 0;
    std::string bytes;  // perhaps part of a character
    float logprob = 0;
  };
  /// Where its text went. That of `other` is in a tool call, or nowhere, as a marker's is.
  enum class Part : uint8_t { prompt, reasoning, answer, other };

  Candidate chosen;
  std::vector<Candidate> alternatives;  // the likeliest first
  bool scored = true;                   // a prompt's first token is not
  Part part = Part::other;
  int64_t offset = 0;  // in characters of the echo and the answer together
};

struct Spelling {
  std::string text;
  std::vector<int64_t> offsets;  // of each token, in characters, and then of the end
};

/// Special tokens are spelled out, apart from the first `silent`. Broken characters become U+FFFD.
Spelling spell(const Tokenizer& tokenizer, std::span<const TokenId> tokens, int silent = 0);

/// Collects the odds of one reply. A token that adds no text, such as half a character, is settled
/// only when a later one shows where it belongs.
class OddsLog {
 public:
  /// `tokenizer` must outlive the log.
  OddsLog(const Tokenizer& tokenizer, int alternatives)
      : tokenizer_(&tokenizer), alternatives_(alternatives) {}

  /// Comes before the odds of a prompt that is echoed. `offsets` are those of its Spelling.
  void start_prompt(TokenId first, std::vector<int64_t> offsets);
  void add_prompt_token(const Odds& odds);
  /// `delta` is what the parser made of it.
  void add_generated_token(const Odds& odds, const ReplyDelta& delta);
  /// `rest` is what the parser had held back.
  void finish(const ReplyDelta& rest);

  /// Those that were settled since the last call.
  std::span<const TokenOdds> news();
  std::vector<TokenOdds> take_all() { return std::move(entries_); }

 private:
  TokenOdds::Candidate candidate(const Odds::Entry& entry) const;
  TokenOdds& add(const Odds& odds, int64_t offset);
  void settle(TokenOdds::Part part);

  const Tokenizer* tokenizer_;
  int alternatives_;
  std::vector<int64_t> prompt_offsets_;
  std::vector<TokenOdds> entries_;
  size_t settled_ = 0;
  size_t told_ = 0;
  int64_t characters_ = 0;
};

}  // namespace quern
