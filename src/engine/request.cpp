#include "engine/request.h"

#include "base/error.h"

namespace quern {
namespace {

void check_count(std::string_view list, int64_t count, int most) {
  if (count <= most) return;
  fail(Fault::unsupported, "{} lists {} tokens: expected at most {}", list, count, most);
}

}  // namespace

std::string_view to_string(Finish finish) {
  switch (finish) {
    case Finish::stop: return "stop";
    case Finish::length: return "length";
    case Finish::context_full: return "context_full";
    case Finish::failed: return "failed";
    case Finish::cancelled: break;
  }
  return "cancelled";
}

void check_token(TokenId token, int vocabulary) {
  if (token >= 0 && token < vocabulary) return;
  fail(Fault::bad_input, "token id {} is outside the model's vocabulary: expected 0 to {}", token,
       vocabulary - 1);
}

void check_tokens(std::span<const TokenId> tokens, int context, int vocabulary) {
  if (tokens.empty()) fail(Fault::bad_input, "the input has no tokens: give at least one");
  if (std::ssize(tokens) > context) {
    fail(Fault::context_overflow,
         "the input has {} tokens but the context holds {}: shorten it or raise --context",
         tokens.size(), context);
  }
  for (const TokenId token : tokens) check_token(token, vocabulary);
}

void check_request(const Request& request, int context, int vocabulary) {
  check_tokens(request.prompt, context, vocabulary);
  if (request.max_tokens.value_or(0) < 0) {
    fail(Fault::usage, "the token limit is {}: expected 0 or more", *request.max_tokens);
  }
  check_count("suppress_tokens", std::ssize(request.suppress_tokens), kMostSuppressed);
  check_count("logit_bias", std::ssize(request.sampling.logit_bias), kMostBiases);
  for (const LogitBias& each : request.sampling.logit_bias) check_token(each.token, vocabulary);
  if (const int count = request.logprobs.value_or(0);
      count < 0 || count > Odds::kMostAlternatives) {
    fail(Fault::usage, "logprobs asks for {} alternatives: expected 0 to {}", count,
         Odds::kMostAlternatives);
  }
  if (request.score_prompt && !request.media.empty()) {
    fail(Fault::unsupported, "a request can score only text: use `quern score` for media");
  }
}

Error logits_error(size_t tokens) {
  return {Fault::bad_input,
          fmt::format("the model's logits after {} tokens are not finite: its weights may be "
                      "damaged; if not, `quern verify` names the kernel at fault",
                      tokens)};
}

std::vector<TokenId> random_tokens(int count, int vocabulary, uint64_t seed) {
  std::vector<TokenId> tokens(count);
  for (int position = 0; position < count; ++position) {
    tokens[position] = static_cast<TokenId>(draw_key(seed, position) % vocabulary);
  }
  return tokens;
}

}  // namespace quern
