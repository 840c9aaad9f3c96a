#include "engine/service/generation_task.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quern::hosting {
namespace {

bool has_calls(const ReplyDelta& delta) {
  return !delta.tool_calls.empty() || delta.malformed_call;
}

bool has_news(const GenerationUpdate& update) {
  const ReplyDelta& delta = update.delta;
  return !delta.reasoning.empty() || !delta.answer.empty() || has_calls(delta) ||
         !update.odds.empty();
}

// Within one delta, reasoning is read first, then the answer, and then the calls.
bool keeps_order(const ReplyDelta& earlier, const ReplyDelta& later) {
  if (earlier.malformed_call) return false;
  if (!later.reasoning.empty()) return earlier.answer.empty() && !has_calls(earlier);
  return later.answer.empty() || !has_calls(earlier);
}

}  // namespace

void GenerationTask::add_prompt(Prompt prompt, ReplyOptions options, int samples) {
  for (int sample = 0; sample < samples; ++sample) {
    const int index = static_cast<int>(choices_.size());
    choices_.push_back(
        {questions_.size(), sample, ReplyReader(prompt, options), {.choice = index}});
  }
  result().choices.resize(choices_.size());
  result().usage.prompt_tokens += std::ssize(prompt.tokens);
  questions_.push_back({std::move(prompt), std::move(options)});
}

Excerpt* GenerationTask::unseen_excerpt() const {
  for (const Placement& placed : questions_[choices_[started_].question].prompt.media) {
    if (placed.excerpt->soft_tokens.empty()) return placed.excerpt.get();
  }
  return nullptr;
}

std::pair<int, Request> GenerationTask::start_choice() {
  const Choice& choice = choices_[started_++];
  Question& question = questions_[choice.question];
  Request request = request_for(question.prompt, question.options);
  // Mixed, so that the second sample of one seed is not the first of the next.
  if (choice.sample > 0) request.sampling.seed = draw_key(request.sampling.seed, -choice.sample);
  // A long recording's soft tokens need not all be held at once.
  if (all_started() || choices_[started_].question != choice.question) question.prompt = {};
  return {choice.unsent.choice, std::move(request)};
}

void GenerationTask::take(int index, const Event& event, int most_backlog,
                          std::vector<Courier::Delivery>& outbox) {
  Choice& choice = choices_[index];
  GenerationUpdate& unsent = choice.unsent;
  const ReplyDelta delta = choice.reader.push(event);
  if (event.of_prompt && !event.finish) return;  // the prompt's odds go out together
  if (!keeps_order(unsent.delta, delta)) outbox.push_back(send(choice));
  append(unsent.delta, delta);
  std::ranges::copy(choice.reader.new_odds(), std::back_inserter(unsent.odds));
  unsent.cached_tokens = event.cached_tokens;
  if (!choice.has_spoken) unsent.echo = choice.reader.echo();
  if (choice.reader.finished()) finish(choice);
  if (unsent.reply != nullptr || !choice.has_spoken ||
      (has_news(unsent) && backlog() < most_backlog)) {
    outbox.push_back(send(choice));
  }
}

void GenerationTask::finish(Choice& choice) {
  const Reply& reply = result().choices[choice.unsent.choice] = choice.reader.take_reply();
  Usage& usage = result().usage;
  if (choice.sample == 0) usage.cached_tokens += reply.cached_tokens;
  usage.generated_tokens += std::ssize(reply.tokens);
  usage.reasoning_tokens += reply.reasoning_tokens;
  choice.unsent.reply = &reply;
  ++finished_;
}

Courier::Delivery GenerationTask::send(Choice& choice) {
  choice.has_spoken = true;
  return delivery_of(std::exchange(choice.unsent, {.choice = choice.unsent.choice}));
}

}  // namespace quern::hosting
