// What front doors ask of the engine, and what they hear back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/text_assets.h"
#include "engine/placement.h"
#include "engine/sampling.h"

namespace quern {

using RequestId = int64_t;

struct Request {
  std::vector<TokenId> prompt;
  /// Otherwise until a stop token, or until the context is full. 0 only reads the prompt.
  std::optional<int> max_tokens;
  std::vector<TokenId> stop_tokens;
  std::vector<TokenId> suppress_tokens;  // never drawn; at most kMostSuppressed
  Sampling sampling;
  bool reuse_cache = true;  // may start from what other requests have put in the cache
  Placements media;
  std::shared_ptr<Constraint> constraint;  // this request's own, or null
  /// Gives each generated token its Odds, with so many alternatives: 0 to Odds::kMostAlternatives.
  std::optional<int> logprobs;
  /// Gives the prompt's tokens from the second on as events too, with Odds. They come first.
  bool score_prompt = false;
  /// Lets `Generator::logits` read those of its last event. It must have no penalty, bias,
  /// suppressed token or constraint, since a draw applies them in place.
  bool keeps_logits = false;
  int drawn_tokens = 0;            // that end the prompt, and count as generated for the penalties
  std::optional<int> step_tokens;  // the most of the prompt in one step
};

enum class Finish : uint8_t { stop, length, context_full, cancelled, failed };

std::string_view to_string(Finish finish);

/// One token of a request, or its end, or both.
struct Event {
  RequestId request = 0;
  TokenId token = kNoToken;       // none only at the end of a request that failed or wanted none
  std::optional<Finish> finish;   // set on a request's last event, whose token may be a stop token
  int cached_tokens = 0;          // how much of the prompt did not have to be computed
  double queued_seconds = 0;      // how long the request waited to start
  bool of_prompt = false;         // see Request::score_prompt
  const Odds* odds = nullptr;     // if the request asked; they last as long as the event
  std::optional<Error> error;     // why, with Finish::failed
  std::optional<int> logits_row;  // among the step's wanted rows; see Request::keeps_logits
};

/// Pages are summed over the cache groups.
struct SchedulerStatistics {
  int running = 0;
  int waiting = 0;
  int64_t pages_used = 0;    // by running requests
  int64_t pages_cached = 0;  // kept for later ones, until the room is needed
  int64_t pages_free = 0;
  int64_t preemptions = 0;  // so far
};

void check_token(TokenId token, int vocabulary);
/// Fails on an empty sequence, one longer than `context`, or an id outside the vocabulary.
void check_tokens(std::span<const TokenId> tokens, int context, int vocabulary);

/// Checks the prompt, and everything else that `resolve_sampling` cannot.
void check_request(const Request& request, int context, int vocabulary);

/// Says that the logits after `tokens` tokens hold a NaN or an infinity.
Error logits_error(size_t tokens);

/// Seeded ids for measurements that need no tokenizer.
std::vector<TokenId> random_tokens(int count, int vocabulary, uint64_t seed);

}  // namespace quern
