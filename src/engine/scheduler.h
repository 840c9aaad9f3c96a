// Turns requests into steps, and drawn tokens into events. It is plain logic over integers, and
// never meets a device.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <vector>

#include "engine/memory_plan.h"
#include "engine/paged_cache.h"
#include "engine/request.h"
#include "engine/sampling.h"

namespace quern {

/// Each request in progress has a stream: a whole context of cache, which outlasts the request so
/// that a later one with the same beginning can start from it. Other requests wait their turn.
class Scheduler {
 public:
  /// A step can name a token that the step just before it will draw, but no earlier one.
  static constexpr int kMaxInFlight = 2;

  Scheduler(const MemoryPlan& plan, bool reuse_cache);

  /// Fails on a request that the plan has no room for.
  void check(const Request& request) const;
  /// Its media must have their soft tokens.
  RequestId add(Request request);
  /// The request gives no more events. Does nothing if it has finished.
  void cancel(RequestId request);

  /// The next step: a token for each stream that is answering, then as much of the prompts as fits.
  /// Null when there is no work, or none until the step in flight is complete.
  const Batch* next_step();
  /// Takes the draws of the oldest step in flight. The events last until the next call.
  std::span<const Event> complete(std::span<const int32_t> drawn);

  bool idle() const { return running_.empty() && waiting_.empty() && in_flight_ == 0; }

 private:
  static constexpr RequestId kNoRequest = -1;

  struct Stream {
    RequestId request = kNoRequest;
    std::vector<TokenId> tokens;  // the prompt, then the generated tokens that the host has seen
    Placements media;
    int prompt_tokens = 0;
    int cached_tokens = 0;
    int end = 0;  // the request is over when `tokens` is this long
    Finish finish_at_end = Finish::length;
    std::vector<TokenId> stop_tokens;
    Sampler sampler;
    int last_draw = 0;  // its place among the draws of the last step that drew for it
  };
  struct Waiting {
    RequestId id = 0;
    Request request;
  };
  /// Whose token a draw is. The stream may have gone to another request by the time it arrives.
  struct Claim {
    int stream = 0;
    RequestId request = 0;
  };

  void admit_waiting();
  int reusable_tokens(int stream, const Request& request) const;
  void start(int stream, RequestId id, Request request, int reused);
  void release(int stream);
  int unfed_tokens(int stream) const;
  bool must_wait() const;
  void add_decode(int stream);
  void add_prompt_chunk(int stream);
  void add_draw(int stream);
  std::vector<Claim>& claims_of_step(int age) { return claims_[(oldest_ + age) % kMaxInFlight]; }
  Event accept(int stream, TokenId token);

  int context_;
  int step_tokens_;
  int vocabulary_;
  bool whole_blocks_;
  bool reuse_cache_;
  PagedCache cache_;
  std::vector<Stream> streams_;
  std::vector<int> running_;  // streams, in the order in which their requests came
  std::deque<Waiting> waiting_;
  RequestId next_id_ = 0;

  Batch batch_;
  std::array<std::vector<Claim>, kMaxInFlight> claims_;  // a ring of the steps in flight
  int oldest_ = 0;
  int in_flight_ = 0;
  std::vector<Event> events_;
};

}  // namespace quern
