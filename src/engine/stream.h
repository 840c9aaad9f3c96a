// One request in the scheduler: its tokens, its draws, and when it ends.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "base/stopwatch.h"
#include "engine/paged_cache.h"
#include "engine/request.h"
#include "engine/sampling.h"
#include "engine/token_chain.h"

namespace quern {

/// The row at position p draws the token at p + 1. Each row that draws does so once, however often
/// it is computed. Allocates only when it is built.
class Stream {
 public:
  Stream(RequestId id, Request request, const PagedCache& cache, int context, int vocabulary);

  RequestId id() const { return id_; }
  /// The prompt, then the generated tokens that the host has seen.
  const TokenChain& chain() const { return chain_; }
  Lease& lease() { return lease_; }
  const Lease& lease() const { return lease_; }

  /// Known tokens that no step has taken yet. None means that the next is still being drawn.
  int unfed() const { return chain_.size() - lease_.length; }
  /// Whether it takes one token a step, and has more to draw.
  bool is_answering() const {
    return lease_.length >= prompt_tokens_ && unfed() <= 1 && next_draw_ + 1 < end_;
  }
  /// Whether no step may start until its last draw is known: the next depends on it, or would
  /// overwrite its logits.
  bool awaits_token() const {
    if (keeps_logits_) return unfed() <= 0;
    return is_answering() && unfed() == 0 && sampler_.needs_history();
  }
  int step_tokens() const { return step_tokens_; }
  /// The position of the next row that draws.
  int next_draw() const { return next_draw_; }
  /// How many leading positions may come from the cache.
  int reusable() const { return reuse_cache_ || queued_seconds_ ? next_draw_ : 0; }
  /// The position up to which it should be sure of pages: a page beyond its known tokens.
  int horizon() const { return std::min(chain_.size() + kPageSize, end_ - 1); }
  /// The entry of Batch::tokens for the token that it is drawing.
  int32_t pending_token() const { return sampled_by_previous_step(last_draw_); }

  /// Notes that it is running, with the lease as it has come from the cache.
  void start();
  /// Adds its next draw, which is for `row` of the batch.
  void add_draw(Batch& batch, int row);
  /// Takes its oldest draw. `odds` is read only if the request asked.
  Event accept(TokenId token, const Odds* odds);
  /// Whether the step in flight draws without something that the newest token has made necessary.
  bool drew_too_soon() const { return next_draw_ == chain_.size() && sampler_.needs_history(); }
  /// Goes back to before that step.
  void take_back_draw();

 private:
  Draw describe_draw(Batch& batch);
  void extend(TokenId token, Event& event);

  RequestId id_;
  int prompt_tokens_;
  int end_;  // it is over when its tokens are this many
  Finish finish_at_end_;
  bool generates_;  // otherwise it draws one token and shows it to nobody
  bool reuse_cache_;
  bool keeps_logits_;
  int step_tokens_;
  std::optional<int> logprobs_;
  std::vector<TokenId> stop_tokens_;
  Sampler sampler_;
  TokenChain chain_;
  Lease lease_;

  int next_draw_;
  int accepted_;       // the position of the next row whose draw will arrive
  int last_draw_ = 0;  // its place among the draws of the last step that drew for it
  std::optional<Error> error_;
  int cached_tokens_ = 0;
  Stopwatch age_;
  std::optional<double> queued_seconds_;  // once it has started
};

}  // namespace quern
