// One request from its prompt to its text.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "engine/generator.h"
#include "engine/prompter.h"
#include "engine/token_odds.h"
#include "text/stop_strings.h"

namespace quern {

struct ReplyOptions {
  std::optional<int> max_tokens;
  Sampling sampling;
  std::vector<std::string> stop_strings;  // end the answer, never the reasoning
  std::optional<int> alternatives;  // asks for odds, with this many alternatives for each token
  bool echo = false;                // asks for the prompt's text, and for its odds with the others
  bool reuse_cache = true;
  bool keeps_logits = false;  // see Request for these two
  std::optional<int> step_tokens;
};

struct Reply {
  std::string echo;  // the prompt as text, if that was asked for
  std::string answer;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::vector<std::string> malformed_calls;
  std::string content;          // the answer with those in their places, as `content_of` streams it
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

/// What a delta adds to the text of an answer, for front doors that have no place for a malformed
/// call.
std::string content_of(const ReplyDelta& delta);

/// Adds `more`, which came later.
void append(ReplyDelta& delta, const ReplyDelta& more);

/// Turns the events of one request into its reply. Every front door reads tokens through it, so
/// all give the same text.
class ReplyReader {
 public:
  /// The reply's times count from here. The prompt's tokenizer must outlive the reader.
  ReplyReader(const Prompt& prompt, const ReplyOptions& options);

  /// What the event adds, and after the last, all that was held back. Throws the event's error.
  ReplyDelta push(const Event& event);
  /// Ends the reply without an event, and gives what was held back.
  ReplyDelta finish(Finish cause);
  /// A stop string ends the reply before the generator knows, so its request must be cancelled.
  bool finished() const { return finished_; }

  const std::string& echo() const { return reply_.echo; }
  /// Those that came since the last call.
  std::span<const TokenOdds> new_odds();
  /// Once it has finished.
  Reply take_reply();

 private:
  ReplyDelta read_token(const Event& event);
  void record(const ReplyDelta& delta);

  std::unique_ptr<ReplyParser> parser_;
  StopStrings stops_;
  std::optional<OddsLog> odds_;
  Reply reply_;
  Stopwatch stopwatch_;
  bool finished_ = false;
};

/// Hears what each step adds, which may be nothing, and says whether to go on.
using ReplyListener = std::function<bool(const ReplyDelta&)>;

Request request_for(const Prompt& prompt, const ReplyOptions& options);

/// `generator` must have no other request.
Reply generate_reply(Generator& generator, const Prompt& prompt, const ReplyOptions& options,
                     const ReplyListener& listener);

}  // namespace quern
