#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

namespace quern {
namespace {

void reserve(Batch& batch, const MemoryPlan& plan) {
  const Capacity& capacity = plan.program.capacity;
  batch.tokens.reserve(plan.step_tokens);
  batch.spans.reserve(capacity.spans);
  batch.wanted.reserve(capacity.spans);
  batch.draws.reserve(capacity.spans);
  batch.adjustments.reserve(capacity.adjustments);
  batch.supplied.reserve(plan.step_tokens);
  batch.page_tables.resize(capacity.pages.size());
  for (PageTable& table : batch.page_tables) {
    table.origins.reserve(capacity.spans);
    table.pages.reserve(capacity.page_entries);
  }
}

}  // namespace

Scheduler::Scheduler(const MemoryPlan& plan, bool reuse_cache)
    : context_(plan.context),
      step_tokens_(plan.step_tokens),
      vocabulary_(plan.program.graph.values[plan.program.graph.output].width),
      whole_blocks_(plan.whole_blocks),
      reuse_cache_(reuse_cache),
      cache_(plan.program, plan.context),
      streams_(plan.program.capacity.spans) {
  reserve(batch_, plan);
  running_.reserve(streams_.size());
  events_.reserve(streams_.size());
  for (auto& claims : claims_) claims.reserve(streams_.size());
}

void Scheduler::check(const Request& request) const {
  check_request(request, context_, vocabulary_);
  if (whole_blocks_)
    check_blocks(request.media, step_tokens_ - static_cast<int>(streams_.size()) + 1);
}

RequestId Scheduler::add(Request request) {
  check(request);
  waiting_.push_back({next_id_, std::move(request)});
  return next_id_++;
}

void Scheduler::cancel(RequestId request) {
  std::erase_if(waiting_, [&](const Waiting& waiting) { return waiting.id == request; });
  const auto found =
      std::ranges::find(running_, request, [&](int s) { return streams_[s].request; });
  if (found != running_.end()) release(*found);
}

const Batch* Scheduler::next_step() {
  if (in_flight_ == kMaxInFlight || must_wait()) return nullptr;
  admit_waiting();
  cache_.begin_step(batch_);
  claims_of_step(in_flight_).clear();
  for (const int stream : running_) {
    if (cache_.length(stream) >= streams_[stream].prompt_tokens) add_decode(stream);
  }
  for (const int stream : running_) {
    if (cache_.length(stream) < streams_[stream].prompt_tokens) add_prompt_chunk(stream);
  }
  if (batch_.tokens.empty()) return nullptr;
  ++in_flight_;
  return &batch_;
}

std::span<const Event> Scheduler::complete(std::span<const int32_t> drawn) {
  const std::vector<Claim>& claims = claims_of_step(0);
  oldest_ = (oldest_ + 1) % kMaxInFlight;
  --in_flight_;
  events_.clear();
  for (size_t draw = 0; draw < claims.size(); ++draw) {
    // A request that stopped while this step was running ahead has no use for it.
    if (streams_[claims[draw].stream].request != claims[draw].request) continue;
    events_.push_back(accept(claims[draw].stream, drawn[draw]));
  }
  return events_;
}

void Scheduler::admit_waiting() {
  while (!waiting_.empty() && running_.size() < streams_.size()) {
    Waiting& next = waiting_.front();
    // The stream that saves the most work, and among equals the one that has the least to lose.
    int best = -1;
    std::pair<int, int> best_merit{-1, 0};
    for (int stream = 0; stream < std::ssize(streams_); ++stream) {
      if (streams_[stream].request != kNoRequest) continue;
      const std::pair merit{reusable_tokens(stream, next.request), -cache_.length(stream)};
      if (merit > best_merit) {
        best = stream;
        best_merit = merit;
      }
    }
    start(best, next.id, std::move(next.request), best_merit.first);
    waiting_.pop_front();
  }
}

int Scheduler::reusable_tokens(int stream, const Request& request) const {
  if (!reuse_cache_ || !request.reuse_cache) return 0;
  const std::vector<TokenId>& held = streams_[stream].tokens;
  // The prompt's last token is always computed, for its logits.
  const auto agreed =
      std::mismatch(held.begin(), held.end(), request.prompt.begin(), request.prompt.end() - 1);
  int common = std::min({static_cast<int>(agreed.first - held.begin()), cache_.length(stream),
                         same_media_until(streams_[stream].media, request.media)});
  if (whole_blocks_) common = block_boundary(request.media, common);
  return cache_.can_rewind(stream, common) ? common : 0;
}

void Scheduler::start(int stream, RequestId id, Request request, int reused) {
  Stream& state = streams_[stream];
  state.request = id;
  state.prompt_tokens = static_cast<int>(request.prompt.size());
  state.cached_tokens = reused;
  // A prompt that fills the context still gives one token, which needs no place in the cache.
  const int room = std::max(context_ - state.prompt_tokens, 1);
  const bool limited = request.max_tokens && *request.max_tokens <= room;
  state.end = state.prompt_tokens + (limited ? *request.max_tokens : room);
  state.finish_at_end = limited ? Finish::length : Finish::context_full;
  state.stop_tokens = std::move(request.stop_tokens);
  state.sampler.start(request.sampling, request.prompt, request.suppress_tokens, vocabulary_,
                      state.end);
  state.tokens = std::move(request.prompt);
  state.media = std::move(request.media);
  state.tokens.reserve(state.end);
  cache_.rewind(stream, reused);
  running_.push_back(stream);
}

void Scheduler::release(int stream) {
  streams_[stream].request = kNoRequest;
  std::erase(running_, stream);
}

// Known tokens that no step has taken yet. None means that the next is still being drawn.
int Scheduler::unfed_tokens(int stream) const {
  return static_cast<int>(streams_[stream].tokens.size()) - cache_.length(stream);
}

bool Scheduler::must_wait() const {
  return std::ranges::any_of(running_, [&](int stream) {
    return streams_[stream].sampler.needs_history() && unfed_tokens(stream) == 0;
  });
}

void Scheduler::add_decode(int stream) {
  const Stream& state = streams_[stream];
  if (cache_.length(stream) + 1 == state.end) return;  // its last token is being drawn
  const bool seen = unfed_tokens(stream) > 0;
  cache_.add_span(batch_, stream, 1);
  batch_.tokens.push_back(seen ? state.tokens.back() : sampled_by_previous_step(state.last_draw));
  add_draw(stream);
}

void Scheduler::add_prompt_chunk(int stream) {
  const Stream& state = streams_[stream];
  const int first = cache_.length(stream);
  int end = first + std::min(unfed_tokens(stream), step_tokens_ - batch_.rows(Rows::tokens));
  if (whole_blocks_) end = block_boundary(state.media, end);
  if (end == first) return;
  cache_.add_span(batch_, stream, end - first);
  feed_prompt(batch_, state.tokens, state.media, first, end);
  if (unfed_tokens(stream) == 0) add_draw(stream);
}

void Scheduler::add_draw(int stream) {
  Stream& state = streams_[stream];
  state.last_draw = batch_.rows(Rows::wanted);
  batch_.wanted.push_back(batch_.rows(Rows::tokens) - 1);
  state.sampler.add_draw(batch_, cache_.length(stream));
  claims_of_step(in_flight_).push_back({stream, state.request});
}

Event Scheduler::accept(int stream, TokenId token) {
  Stream& state = streams_[stream];
  if (token == kNoToken) fail_on_logits(state.tokens.size());
  state.tokens.push_back(token);
  state.sampler.record(token);
  Event event{.request = state.request, .token = token, .cached_tokens = state.cached_tokens};
  if (std::ranges::find(state.stop_tokens, token) != state.stop_tokens.end()) {
    event.finish = Finish::stop;
  } else if (std::ssize(state.tokens) == state.end) {
    event.finish = state.finish_at_end;
  }
  if (event.finish) release(stream);
  return event;
}

}  // namespace quern
