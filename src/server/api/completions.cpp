#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/api/choices.h"
#include "server/api/settings.h"

namespace quern::api {
namespace {

constexpr int kUsualTokens = 16;  // as in OpenAI's API: without a template, nothing need stop

/// The alternatives, and the chosen token. Of tokens with the same text, the likeliest counts.
JsonObject likeliest_json(const TokenOdds& token) {
  JsonObject json;
  std::vector<std::string_view> seen;
  const auto add = [&](const TokenOdds::Candidate& candidate) {
    if (std::ranges::find(seen, candidate.bytes) != seen.end()) return;
    seen.push_back(candidate.bytes);
    json.add(token_text(candidate.bytes), finite_logprob(candidate.logprob));
  };
  std::ranges::for_each(token.alternatives, add);
  add(token.chosen);
  return json;
}

JsonObject logprobs_json(std::span<const TokenOdds> odds) {
  std::vector<std::string> tokens;
  std::vector<std::optional<float>> logprobs;
  std::vector<std::optional<JsonObject>> likeliest;
  std::vector<int64_t> offsets;
  for (const TokenOdds& token : odds) {
    tokens.push_back(token_text(token.chosen.bytes));
    offsets.push_back(token.offset);
    logprobs.emplace_back();
    likeliest.emplace_back();
    if (!token.scored) continue;
    logprobs.back() = finite_logprob(token.chosen.logprob);
    likeliest.back() = likeliest_json(token);
  }
  return JsonObject()
      .add("tokens", tokens)
      .add("token_logprobs", logprobs)
      .add("top_logprobs", likeliest)
      .add("text_offset", offsets);
}

class CompletionAnswer final : public ChoicesAnswer {
 public:
  CompletionAnswer(const Call& call, const Field& body, const GenerationRequest& request)
      : ChoicesAnswer(call, body, {"cmpl-", "text_completion", "text_completion"}),
        wants_odds_(request.alternatives.has_value()) {}

 private:
  void on_update(const GenerationUpdate& update) override {
    if (!streamed()) return;
    const std::string text = update.echo + update.delta.answer;
    if (text.empty() && update.odds.empty() && !update.reply) return;
    send_choice(update.choice, fields_of(text, update.odds), update.reply);
  }

  JsonObject whole_choice(int /*index*/, const Reply& reply) override {
    return fields_of(reply.echo + reply.answer, reply.odds);
  }

  JsonObject fields_of(std::string_view text, std::span<const TokenOdds> odds) const {
    return JsonObject()
        .add("text", text)
        .add("logprobs", wants_odds_ ? std::optional(logprobs_json(odds)) : std::nullopt);
  }

  bool wants_odds_;
};

GenerationRequest read_request(const Field& body) {
  if (!body["suffix"].text_or("").empty()) {
    body["suffix"].refuse("needs a model that fills in the middle, and quern runs none");
  }
  GenerationRequest request = read_sampling(body);
  request.choices = body["n"].optional_integer(1, kMostSamples).value_or(1);
  if (body["best_of"].optional_integer(1).value_or(1) > request.choices) {
    body["best_of"].expected("no more than n, since every sample is returned");
  }
  request.echo = body["echo"].flag_or(false);
  request.max_tokens =
      read_max_tokens(body["max_tokens"], request.echo ? 0 : 1).value_or(kUsualTokens);
  request.stop_strings = read_stop_strings(body["stop"]);
  request.alternatives = body["logprobs"].optional_integer(0, kMostAlternatives);
  const int most_prompts = GenerationRequest::kMostChoices / request.choices;
  for (const Field& prompt : texts_or_ids(body["prompt"], most_prompts)) {
    if (prompt.is_string()) {
      request.prompts.emplace_back(std::string(prompt.text()));
    } else {
      request.prompts.emplace_back(read_token_ids(prompt));
    }
  }
  return request;
}

}  // namespace

void completions(const Call& call, const Field& body) {
  const GenerationRequest request = read_request(body);
  const auto answer = std::make_shared<CompletionAnswer>(call, body, request);
  answer->follow(call.service.generate(request));
}

}  // namespace quern::api
