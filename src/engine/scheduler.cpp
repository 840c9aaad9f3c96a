#include "engine/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quern {

Scheduler::Scheduler(const MemoryPlan& plan)
    : plan_(plan),
      vocabulary_(plan.program.graph.values[plan.program.graph.output].width),
      most_draws_(plan.program.most_rows(Rows::wanted)),
      cache_(plan.program),
      batch_(plan.program.roomy_batch()) {
  batch_.masks.reserve(static_cast<size_t>(plan.program.capacity.spans) * mask_words(vocabulary_));
  events_.reserve(most_draws_);
  for (Claims& claims : claims_) claims.reserve(most_draws_);
}

void Scheduler::check(const Request& request) const {
  // The pools hold at least one whole context, so whatever fits that can run.
  check_request(request, plan_.context, vocabulary_);
  if (plan_.whole_blocks) {
    check_blocks(request.media, plan_.step_tokens - plan_.program.capacity.spans + 1);
  }
}

RequestId Scheduler::add(Request request) {
  check(request);
  waiting_.emplace_back(next_id_, std::move(request), cache_, plan_.context, vocabulary_);
  return next_id_++;
}

void Scheduler::cancel(RequestId request) {
  waiting_.remove_if([&](const Stream& stream) { return stream.id() == request; });
  const auto found = std::ranges::find(running_, request, &Stream::id);
  if (found != running_.end()) remove(*found);
}

const Batch* Scheduler::next_step() {
  if (in_flight_ == kMaxInFlight || must_wait()) return nullptr;
  for (Stream& stream : running_) cache_.settle(stream.lease(), stream.chain());
  while (true) {
    if (can_answer()) {
      fill_step();
      if (!batch_.tokens.empty()) break;
    }
    // A stream is preempted only between steps, so a waiting one is never owed a token.
    if (in_flight_ > 0 || running_.empty()) return nullptr;
    preempt_newest();
  }
  ++in_flight_;
  return &batch_;
}

std::span<const Event> Scheduler::complete(std::span<const int32_t> drawn,
                                           std::span<const Odds> odds) {
  const Claims& claims = claims_of_step(0);
  events_.clear();
  for (size_t draw = 0; draw < claims.size(); ++draw) {
    if (claims[draw] == nullptr) continue;
    Stream& stream = *claims[draw];
    const Event& event = events_.emplace_back(
        stream.accept(drawn[draw], draw < odds.size() ? &odds[draw] : nullptr));
    if (event.finish) {
      remove(stream);
    } else if (!event.of_prompt && stream.drew_too_soon()) {
      void_claims(stream);
      stream.take_back_draw();
    }
  }
  oldest_ = (oldest_ + 1) % kMaxInFlight;
  --in_flight_;
  return events_;
}

SchedulerStatistics Scheduler::statistics() const {
  SchedulerStatistics now{.running = static_cast<int>(running_.size()),
                          .waiting = static_cast<int>(waiting_.size()),
                          .preemptions = preemptions_};
  for (int group = 0; group < cache_.groups(); ++group) {
    now.pages_used += cache_.pool(group).held();
    now.pages_cached += cache_.pool(group).idle();
    now.pages_free += cache_.pool(group).free();
  }
  return now;
}

bool Scheduler::must_wait() const {
  return in_flight_ > 0 && std::ranges::any_of(running_, &Stream::awaits_token);
}

// Whether there are pages for one more token of every answer.
bool Scheduler::can_answer() const {
  for (int group = 0; group < cache_.groups(); ++group) {
    int spare = cache_.pool(group).available();
    for (const Stream& stream : running_) {
      const Lease& lease = stream.lease();
      if (stream.is_answering()) spare -= cache_.pages_lacking(group, lease, lease.length + 1);
    }
    if (spare < 0) return false;
  }
  return true;
}

void Scheduler::fill_step() {
  batch_.clear(cache_.groups());
  claims_of_step(in_flight_).clear();
  for (Stream& stream : running_) {
    if (stream.is_answering()) feed(stream, stream.lease().length + 1);
  }
  // Newcomers would take the pages that a starved prompt is waiting for.
  if (!std::exchange(starved_, false) || running_.empty()) admit_waiting();
  add_prompts();
}

// The oldest prompt goes first, but in every other step the shortest does, so that a question need
// not wait until a book has been read.
void Scheduler::add_prompts() {
  const int answers = batch_.rows(Rows::tokens);
  const int brisk = std::max(plan_.brisk_step_tokens, answers + plan_.brisk_step_tokens / 2 + 1);
  const int room = answers > 0 ? std::min(brisk, plan_.step_tokens) : plan_.step_tokens;
  Stream* shortest = nullptr;
  for (Stream& stream : running_) {
    if (!shortest_first_ || stream.unfed() <= 0) continue;
    if (shortest == nullptr || stream.unfed() < shortest->unfed()) shortest = &stream;
  }
  shortest_first_ = !shortest_first_;
  if (shortest != nullptr) add_chunk(*shortest, room, true);
  for (Stream& stream : running_) {
    if (&stream == shortest || stream.unfed() <= 0) continue;
    add_chunk(stream, room, batch_.rows(Rows::tokens) == answers);
  }
}

// The prompt that `leads` may go beyond `room` to finish a block.
void Scheduler::add_chunk(Stream& stream, int room, bool leads) {
  const int first = stream.lease().length;
  const int reach = cache_.reach(stream.lease());
  const Placements& media = stream.chain().media();
  const int draws_left = most_draws_ - batch_.rows(Rows::wanted);
  int wish = std::min({stream.chain().size(), first + room - batch_.rows(Rows::tokens),
                       first + stream.step_tokens(), stream.next_draw() + draws_left});
  const auto whole = [&](int end) { return plan_.whole_blocks ? block_boundary(media, end) : end; };
  if (leads && wish > first && whole(wish) <= first) wish = placement_at(media, first)->end();
  const int end = whole(std::min(wish, reach));
  if (end > first) {
    feed(stream, end);
  } else if (reach < wish) {
    starved_ = true;
  }
}

void Scheduler::feed(Stream& stream, int end) {
  const TokenChain& chain = stream.chain();
  const int first = stream.lease().length;
  const int row_of_zero = batch_.rows(Rows::tokens) - first;
  cache_.add_span(batch_, stream.lease(), end - first);
  if (first < chain.size()) {
    feed_prompt(batch_, chain.tokens(), chain.media(), first, end);
  } else {
    batch_.tokens.push_back(stream.pending_token());
  }
  while (stream.next_draw() < end) {
    stream.add_draw(batch_, row_of_zero + stream.next_draw());
    claims_of_step(in_flight_).push_back(&stream);
  }
}

void Scheduler::admit_waiting() {
  for (auto next = waiting_.begin();
       next != waiting_.end() && std::ssize(running_) < plan_.program.capacity.spans;) {
    const auto stream = next++;
    if (follows_another(*stream)) continue;
    const PagedCache::Prefix prefix = cache_.find(stream->chain(), stream->reusable());
    if (!has_room_for(*stream, prefix)) return;
    cache_.resume(stream->lease(), stream->chain(), prefix);
    stream->start();
    running_.splice(running_.end(), waiting_, stream);
  }
}

// Whether an earlier request is about to compute a page that this one can then share.
bool Scheduler::follows_another(const Stream& stream) const {
  return std::ranges::any_of(running_, [&](const Stream& other) {
    const int end = (other.lease().named_pages + 1) * kPageSize;
    return other.id() < stream.id() && end <= std::min(stream.reusable(), other.chain().size()) &&
           other.chain().key(end) == stream.chain().key(end);
  });
}

bool Scheduler::has_room_for(const Stream& stream, const PagedCache::Prefix& prefix) const {
  for (int group = 0; group < cache_.groups(); ++group) {
    int lacking = cache_.pages_lacking(group, stream.chain(), prefix, stream.horizon());
    for (const Stream& other : running_) {
      lacking += cache_.pages_lacking(group, other.lease(), other.horizon());
    }
    if (lacking > cache_.pool(group).available()) return false;
  }
  return true;
}

void Scheduler::preempt_newest() {
  if (running_.size() == 1) fail(Fault::internal, "the cache is too small for one sequence");
  const auto newest = std::prev(running_.end());
  cache_.release(newest->lease(), newest->chain());
  waiting_.splice(waiting_.begin(), running_, newest);
  ++preemptions_;
}

void Scheduler::remove(Stream& stream) {
  void_claims(stream);
  cache_.release(stream.lease(), stream.chain());
  running_.erase(std::ranges::find(running_, stream.id(), &Stream::id));
}

void Scheduler::void_claims(const Stream& stream) {
  for (Claims& claims : claims_) std::ranges::replace(claims, &stream, nullptr);
}

}  // namespace quern
