// Turns requests into steps, and drawn tokens into events. It is plain logic over integers, and
// never meets a device.
#pragma once

#include <array>
#include <list>
#include <span>
#include <vector>

#include "engine/memory_plan.h"
#include "engine/paged_cache.h"
#include "engine/request.h"
#include "engine/stream.h"

namespace quern {

/// Requests start in the order in which they came, as streams and pages allow. When pages run short
/// the one that started last gives up its own, and later computes again what the cache has lost of
/// them. Only `add` allocates.
class Scheduler {
 public:
  /// A step can name a token that the step just before it will draw, but no earlier one.
  static constexpr int kMaxInFlight = 2;

  /// `plan` must outlive the scheduler.
  explicit Scheduler(const MemoryPlan& plan);

  /// Fails on a request that the plan has no room for. Reads nothing that changes.
  void check(const Request& request) const;
  /// Its media must have their soft tokens.
  RequestId add(Request request);
  /// The request gives no more events. Does nothing if it has finished.
  void cancel(RequestId request);

  /// The next step: a token for each stream that is answering, then as much of the prompts as fits.
  /// Null when there is no work, or none until the step in flight is complete.
  const Batch* next_step();
  /// Takes the draws of the oldest step in flight. The events last until the next call.
  std::span<const Event> complete(std::span<const int32_t> drawn, std::span<const Odds> odds);

  bool idle() const { return running_.empty() && waiting_.empty() && in_flight_ == 0; }
  SchedulerStatistics statistics() const;

 private:
  /// Whose each draw of a step is. Null where the stream has no more use for it.
  using Claims = std::vector<Stream*>;

  bool must_wait() const;
  bool can_answer() const;
  void fill_step();
  void add_prompts();
  void add_chunk(Stream& stream, int room, bool leads);
  void feed(Stream& stream, int end);

  void admit_waiting();
  bool follows_another(const Stream& stream) const;
  bool has_room_for(const Stream& stream, const PagedCache::Prefix& prefix) const;
  void preempt_newest();
  void remove(Stream& stream);
  void void_claims(const Stream& stream);
  Claims& claims_of_step(int age) { return claims_[(oldest_ + age) % kMaxInFlight]; }

  const MemoryPlan& plan_;
  int vocabulary_;
  int most_draws_;
  PagedCache cache_;
  std::list<Stream> running_;  // in the order in which they started
  std::list<Stream> waiting_;
  RequestId next_id_ = 0;
  int64_t preemptions_ = 0;
  bool shortest_first_ = false;  // see `add_prompts`
  bool starved_ = false;         // a prompt found no pages in the last step

  Batch batch_;
  std::array<Claims, kMaxInFlight> claims_;  // a ring of the steps in flight
  int oldest_ = 0;
  int in_flight_ = 0;
  std::vector<Event> events_;
};

}  // namespace quern
