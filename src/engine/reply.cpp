#include "engine/reply.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quern {
namespace {

std::unique_ptr<Constraint> constraint_for(const Prompt& prompt) {
  std::unique_ptr<Constraint> constraint = prompt.grammar ? prompt.grammar->start() : nullptr;
  if (!prompt.reasoning_budget) return constraint;
  return within_budget(std::move(constraint), *prompt.reasoning_budget, prompt.make_parser(),
                       prompt.tokenizer->size());
}

}  // namespace

double Reply::prefill_rate() const {
  return tokens.empty() ? 0 : (prompt_tokens - cached_tokens) / prefill_seconds;
}

double Reply::decode_rate() const {
  return tokens.size() < 2 ? 0 : static_cast<double>(tokens.size() - 1) / decode_seconds;
}

std::string content_of(const ReplyDelta& delta) {
  return delta.malformed_call ? delta.answer + *delta.malformed_call : delta.answer;
}

void append(ReplyDelta& delta, const ReplyDelta& more) {
  delta.reasoning += more.reasoning;
  delta.answer += more.answer;
  std::ranges::copy(more.tool_calls, std::back_inserter(delta.tool_calls));
  if (more.malformed_call) {
    delta.malformed_call = delta.malformed_call.value_or("") + *more.malformed_call;
  }
  delta.awaits_results |= more.awaits_results;
  delta.reasoning_token |= more.reasoning_token;
}

Request request_for(const Prompt& prompt, const ReplyOptions& options) {
  return {.prompt = prompt.tokens,
          .max_tokens = options.max_tokens,
          .stop_tokens = prompt.stop_tokens,
          .suppress_tokens = prompt.suppress_tokens,
          .sampling = options.sampling,
          .reuse_cache = options.reuse_cache,
          .media = prompt.media,
          .constraint = constraint_for(prompt),
          .logprobs = options.alternatives,
          .score_prompt = options.echo && options.alternatives,
          .keeps_logits = options.keeps_logits,
          .drawn_tokens = prompt.drawn_tokens,
          .step_tokens = options.step_tokens};
}

ReplyReader::ReplyReader(const Prompt& prompt, const ReplyOptions& options)
    : parser_(prompt.make_parser()),
      stops_(options.stop_strings),
      reply_{.prompt_tokens = static_cast<int>(prompt.tokens.size())} {
  if (options.alternatives) odds_.emplace(*prompt.tokenizer, *options.alternatives);
  if (!options.echo) return;
  Spelling spelling = spell(*prompt.tokenizer, prompt.tokens, prompt.added_tokens);
  reply_.echo = std::move(spelling.text);
  if (odds_) odds_->start_prompt(prompt.tokens.front(), std::move(spelling.offsets));
}

ReplyDelta ReplyReader::push(const Event& event) {
  if (event.error) throw Error(*event.error);
  reply_.cached_tokens = event.cached_tokens;
  ReplyDelta delta;
  if (event.of_prompt) {
    odds_->add_prompt_token(*event.odds);
  } else if (event.token != kNoToken) {
    delta = read_token(event);
  }
  if (event.finish || stops_.stopped()) append(delta, finish(event.finish.value_or(Finish::stop)));
  return delta;
}

ReplyDelta ReplyReader::read_token(const Event& event) {
  const double seconds = stopwatch_.seconds();
  if (reply_.tokens.empty()) reply_.prefill_seconds = seconds;
  reply_.decode_seconds = seconds - reply_.prefill_seconds;
  reply_.tokens.push_back(event.token);
  ReplyDelta delta = parser_->push(event.token);
  if (delta.reasoning_token) ++reply_.reasoning_tokens;
  if (odds_) odds_->add_generated_token(*event.odds, delta);
  delta.answer = stops_.push(delta.answer);
  record(delta);
  return delta;
}

ReplyDelta ReplyReader::finish(Finish cause) {
  ReplyDelta rest = stops_.stopped() ? ReplyDelta{} : parser_->finish();
  if (odds_) odds_->finish(rest);
  rest.answer = stops_.push(rest.answer);
  rest.answer += stops_.finish();
  record(rest);
  reply_.stop_string = stops_.match();
  reply_.finish = stops_.stopped() ? Finish::stop : cause;
  finished_ = true;
  return rest;
}

void ReplyReader::record(const ReplyDelta& delta) {
  reply_.reasoning += delta.reasoning;
  reply_.answer += delta.answer;
  for (const ToolCallDelta& call : delta.tool_calls) append(reply_.tool_calls, call);
  if (delta.malformed_call) reply_.malformed_calls.push_back(*delta.malformed_call);
  reply_.content += content_of(delta);
  reply_.awaits_results |= delta.awaits_results;
}

std::span<const TokenOdds> ReplyReader::new_odds() {
  return odds_ ? odds_->news() : std::span<const TokenOdds>();
}

Reply ReplyReader::take_reply() {
  if (odds_) reply_.odds = odds_->take_all();
  return std::move(reply_);
}

Reply generate_reply(Generator& generator, const Prompt& prompt, const ReplyOptions& options,
                     const ReplyListener& listener) {
  ReplyReader reader(prompt, options);
  const RequestId request = generator.add(request_for(prompt, options));
  while (!reader.finished()) {
    ReplyDelta delta;
    for (const Event& event : generator.step()) append(delta, reader.push(event));
    if (!listener(delta) && !reader.finished()) listener(reader.finish(Finish::cancelled));
  }
  generator.cancel(request);
  return reader.take_reply();
}

}  // namespace quern
