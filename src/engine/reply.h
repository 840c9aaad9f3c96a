// One request from its prompt to its text.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/generator.h"
#include "engine/prompter.h"

namespace quern {

struct ReplyOptions {
  std::optional<int> max_tokens;
  Sampling sampling;
  std::vector<std::string> stop_strings;  // end the answer, never the reasoning
};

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

struct Reply {
  std::string echo;  // the prompt as text, if that was asked for
  std::string answer;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::vector<std::string> malformed_calls;
  bool awaits_results = false;  // the model stopped to let tools answer
  std::vector<TokenId> tokens;  // all that were generated, a stop token included
  std::vector<TokenOdds> odds;  // if asked for: of a prompt that is echoed, and then of `tokens`
  Finish finish = Finish::cancelled;
  std::optional<std::string> stop_string;  // the one that ended it
  int reasoning_tokens = 0;
  int prompt_tokens = 0;
  int cached_tokens = 0;
  double prefill_seconds = 0;  // up to the first token
  double decode_seconds = 0;   // from the first token to the last

  /// Tokens a second; 0 when there was nothing to time.
  double prefill_rate() const;
  double decode_rate() const;
};

/// Hears what each step adds, which may be nothing, and says whether to go on.
using ReplyListener = std::function<bool(const ReplyDelta&)>;

Request request_for(const Prompt& prompt, const ReplyOptions& options);

/// `generator` must have no other request.
Reply generate_reply(Generator& generator, const Prompt& prompt, const ReplyOptions& options,
                     const ReplyListener& listener);

}  // namespace quern
