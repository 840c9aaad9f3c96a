#include "engine/request.h"

#include "base/error.h"

namespace quern {

std::string_view to_string(Finish finish) {
  switch (finish) {
    case Finish::stop: return "stop";
    case Finish::length: return "length";
    case Finish::context_full: return "context_full";
    case Finish::cancelled: break;
  }
  return "cancelled";
}

void check_tokens(std::span<const TokenId> tokens, int context, int vocabulary) {
  if (tokens.empty()) fail(Fault::bad_input, "the input has no tokens: give at least one");
  if (std::ssize(tokens) > context) {
    fail(Fault::context_overflow,
         "the input has {} tokens but the context holds {}: shorten it or raise --context",
         tokens.size(), context);
  }
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail(Fault::bad_input, "token id {} is outside the model's vocabulary: expected 0 to {}",
           token, vocabulary - 1);
    }
  }
}

void check_request(const Request& request, int context, int vocabulary) {
  check_tokens(request.prompt, context, vocabulary);
  if (request.max_tokens && *request.max_tokens < 1) {
    fail(Fault::usage, "the token limit is {}: expected 1 or more", *request.max_tokens);
  }
  if (std::ssize(request.suppress_tokens) > kMostSuppressed) {
    fail(Fault::unsupported, "suppress_tokens lists {} tokens: expected at most {}",
         request.suppress_tokens.size(), kMostSuppressed);
  }
}

void fail_on_logits(size_t tokens) {
  fail(Fault::bad_input,
       "the model's logits after {} tokens are not finite: its weights may be damaged; if not, "
       "`quern verify` names the kernel at fault",
       tokens);
}

std::vector<TokenId> random_tokens(int count, int vocabulary, uint64_t seed) {
  std::vector<TokenId> tokens(count);
  for (int position = 0; position < count; ++position) {
    tokens[position] = static_cast<TokenId>(draw_key(seed, position) % vocabulary);
  }
  return tokens;
}

}  // namespace quern
