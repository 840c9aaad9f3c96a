// What front doors ask of the engine, and what they hear back.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/text_assets.h"
#include "engine/placement.h"
#include "engine/sampling.h"

namespace quern {

using RequestId = int64_t;

struct Request {
  std::vector<TokenId> prompt;
  std::optional<int> max_tokens;  // otherwise until a stop token, or until the context is full
  std::vector<TokenId> stop_tokens;
  std::vector<TokenId> suppress_tokens;  // never drawn; at most kMostSuppressed
  Sampling sampling;
  bool reuse_cache = true;  // may start from what an earlier request left in the cache
  Placements media;
};

enum class Finish : uint8_t { stop, length, context_full, cancelled };

std::string_view to_string(Finish finish);

/// One generated token.
struct Event {
  RequestId request = 0;
  TokenId token = 0;
  std::optional<Finish> finish;  // set on a request's last token, which may be a stop token
  int cached_tokens = 0;         // how much of the prompt did not have to be computed
};

/// Fails on an empty sequence, one longer than `context`, or an id outside the vocabulary.
void check_tokens(std::span<const TokenId> tokens, int context, int vocabulary);

/// Checks the prompt, the token limit and the number of suppressed tokens.
void check_request(const Request& request, int context, int vocabulary);

/// Reports that the logits after `tokens` tokens hold a NaN or an infinity.
[[noreturn]] void fail_on_logits(size_t tokens);

/// Seeded ids for measurements that need no tokenizer.
std::vector<TokenId> random_tokens(int count, int vocabulary, uint64_t seed);

}  // namespace quern
