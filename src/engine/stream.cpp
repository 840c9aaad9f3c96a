#include "engine/stream.h"

#include <utility>

namespace quern {
namespace {

// A prompt that fills the context still gives one token, which needs no place in the cache.
int room_for_answer(const Request& request, int context) {
  return std::max(context - static_cast<int>(request.prompt.size()), 1);
}

bool ends_at_its_limit(const Request& request, int context) {
  return request.max_tokens && *request.max_tokens <= room_for_answer(request, context);
}

int answer_tokens(const Request& request, int context) {
  return std::clamp(request.max_tokens.value_or(context), 1, room_for_answer(request, context));
}

// The next prompt of a chat parts from this one where the answer starts, if the reasoning is
// dropped or the answer asked for again; or where the last message starts, if that is edited. Other
// chats part from it after the system message.
std::vector<int> landmarks_of(std::span<const TokenId> prompt, std::span<const TokenId> stops) {
  constexpr int kLongestCue = 16;  // the tokens that open an answer, which history may not repeat
  const int end = static_cast<int>(prompt.size());
  std::vector<int> turn_ends;
  for (int position = 0; position < end; ++position) {
    if (std::ranges::find(stops, prompt[position]) != stops.end()) turn_ends.push_back(position);
  }
  // The first and the last two are enough.
  if (turn_ends.size() > 3) turn_ends.erase(turn_ends.begin() + 1, turn_ends.end() - 2);
  turn_ends.insert(turn_ends.end(), {std::max(end - kLongestCue, 0), end});
  return turn_ends;
}

}  // namespace

Stream::Stream(RequestId id, Request request, const PagedCache& cache, int context, int vocabulary)
    : id_(id),
      prompt_tokens_(static_cast<int>(request.prompt.size())),
      end_(prompt_tokens_ + answer_tokens(request, context)),
      finish_at_end_(ends_at_its_limit(request, context) ? Finish::length : Finish::context_full),
      generates_(request.max_tokens != 0),
      reuse_cache_(request.reuse_cache),
      keeps_logits_(request.keeps_logits),
      step_tokens_(std::min(request.step_tokens.value_or(context), context)),
      logprobs_(request.logprobs),
      stop_tokens_(std::move(request.stop_tokens)),
      sampler_(std::move(request.sampling), request.prompt, request.suppress_tokens,
               std::move(request.constraint), vocabulary, end_),
      chain_(std::move(request.prompt), std::move(request.media), end_),
      lease_(cache.lease(end_)),
      next_draw_(request.score_prompt ? 0 : prompt_tokens_ - 1),
      accepted_(next_draw_) {
  lease_.landmarks = landmarks_of(chain_.tokens(), stop_tokens_);
  for (const TokenId token : chain_.tokens().last(request.drawn_tokens)) sampler_.record(token);
}

void Stream::start() {
  if (queued_seconds_) return;
  queued_seconds_ = age_.seconds();
  cached_tokens_ = lease_.length;
}

void Stream::add_draw(Batch& batch, int row) {
  last_draw_ = batch.rows(Rows::wanted);
  batch.wanted.push_back(row);
  batch.draws.push_back(describe_draw(batch));
  ++next_draw_;
}

Draw Stream::describe_draw(Batch& batch) {
  const int position = next_draw_ + 1;
  if (position < prompt_tokens_) {
    return {.given = chain_.tokens()[position], .alternatives = logprobs_.value_or(0)};
  }
  try {
    Draw draw = sampler_.draw(batch, position);
    if (logprobs_) draw.alternatives = *logprobs_;
    return draw;
  } catch (const Error& error) {
    error_ = error;  // its constraint has failed, which `accept` will report
    return {};
  }
}

Event Stream::accept(TokenId token, const Odds* odds) {
  Event event{.request = id_,
              .cached_tokens = cached_tokens_,
              .queued_seconds = queued_seconds_.value_or(0)};
  const int position = ++accepted_;
  if (token == kNoToken) {
    event.error = logits_error(position);
  } else if (position < prompt_tokens_) {
    event.token = token;
    event.of_prompt = true;
    event.odds = odds;
  } else if (error_) {
    event.error = error_;
  } else if (generates_) {
    extend(token, event);
    if (logprobs_ && !event.error) event.odds = odds;
  } else {
    event.finish = finish_at_end_;
  }
  if (event.error) event.finish = Finish::failed;
  if (keeps_logits_ && event.finish) event.logits_row = last_draw_;
  return event;
}

void Stream::extend(TokenId token, Event& event) {
  try {
    sampler_.record(token);
  } catch (const Error& error) {
    event.error = error;
    return;
  }
  chain_.push_back(token);
  event.token = token;
  if (std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) {
    event.finish = Finish::stop;
  } else if (chain_.size() == end_) {
    event.finish = finish_at_end_;
  }
}

// No step has begun since that one, so its position is in no named page and no window has moved.
void Stream::take_back_draw() {
  --next_draw_;
  --lease_.length;
}

}  // namespace quern
