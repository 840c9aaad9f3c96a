// Seeded random arrivals, shared prefixes, media, cancels and shortages of pages.
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>

#include "engine/hashing_rig.h"

namespace quern::testing {
namespace {

class RandomLoad {
 public:
  explicit RandomLoad(int seed)
      : random_(seed), crowded_(seed % 3 == 0), rig_(random_shape(seed)), generator_(rig_.model) {}

  void run() {
    for (int added = 0; added < 40; ++added) {
      add_request();
      if (one_in(4)) cancel_any();
      for (int steps = between(0, one_in(5) ? 60 : 2); steps > 0; --steps) step();
    }
    for (int steps = 0; !generator_.idle(); ++steps) {
      ASSERT_LT(steps, 100'000) << "the requests never finish";
      step();
    }
  }

  void expect_solo_outcomes() {
    for (auto& [id, tracked] : tracked_) {
      Outcome& expected = tracked.expected;
      if (tracked.cancelled) {
        expected.tokens.resize(tracked.seen.tokens.size());
        expected.odds.resize(tracked.seen.odds.size());
        expected.finish.reset();
      }
      EXPECT_EQ(tracked.seen.tokens, expected.tokens) << "request " << id;
      EXPECT_EQ(tracked.seen.odds, expected.odds) << "request " << id;
      EXPECT_EQ(tracked.seen.finish, expected.finish) << "request " << id;
    }
  }

  void expect_every_page_back() const {
    const SchedulerStatistics now = generator_.statistics();
    const std::vector<int>& pools = rig_.model.program().capacity.pages;
    EXPECT_EQ(now.pages_used, 0);
    EXPECT_EQ(now.pages_cached + now.pages_free, std::reduce(pools.begin(), pools.end()));
  }

  int64_t preemptions() const { return generator_.statistics().preemptions; }
  int64_t cached_tokens() const {
    int64_t total = 0;
    for (const auto& [id, tracked] : tracked_) total += tracked.seen.cached_tokens;
    return total;
  }

 private:
  struct Tracked {
    Outcome expected;
    Outcome seen;
    bool cancelled = false;
  };

  int between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  bool one_in(int odds) { return between(1, odds) == 1; }
  TokenId any_token() { return between(0, kVocabulary - 1); }

  Shape random_shape(int seed) {
    const std::vector<std::vector<int>> windows = {
        {kFull}, {63, kFull}, {0, 64}, {127}, {5, 130, kFull}};
    Shape shape{.windows = windows[seed % windows.size()],
                .depth = between(1, 3),
                .step_tokens = between(1, 300),
                .workload = {.streams = between(1, 8), .context = between(2, 600)},
                .blocks = one_in(2)};
    if (!one_in(4)) shape.spare_pages = between(0, one_in(3) ? 30 : 4);
    if (crowded_) {
      shape.workload = {.streams = between(3, 8), .context = between(300, 500)};
      shape.spare_pages = between(0, 3);
    }
    return shape;
  }

  static void cut(Request& request, int length) {
    if (const Placement* placed = placement_at(request.media, length)) length = placed->position;
    request.prompt.resize(std::min<size_t>(request.prompt.size(), length));
    std::erase_if(request.media, [&](const Placement& placed) { return placed.end() > length; });
  }

  void add_excerpt(Request& request) {
    const int room = rig_.model.plan().step_tokens - rig_.model.workload().streams + 1;
    const int tokens = std::min(one_in(2) ? 20 : 150, room);
    request.media.push_back(
        {static_cast<int>(request.prompt.size()), excerpt_of(tokens, between(0, 1), !one_in(4))});
    request.prompt.insert(request.prompt.end(), tokens, 1);
  }

  // Often continues an earlier sequence, whole or in part, as a chat does.
  Request random_prompt() {
    const int context = rig_.model.context();
    Request request;
    if (!history_.empty() && !one_in(3)) {
      request = history_[random_() % history_.size()];
      if (one_in(2)) cut(request, between(0, static_cast<int>(request.prompt.size())));
      if (!request.media.empty() && one_in(4)) {
        std::shared_ptr<Excerpt>& last = request.media.back().excerpt;
        last = excerpt_of(last->tokens, between(0, 1), last->is_picture());
      }
    }
    if (one_in(4)) add_excerpt(request);
    for (int added = between(0, !crowded_ && one_in(3) ? context : 8); added > 0; --added) {
      request.prompt.push_back(any_token());
    }
    cut(request, crowded_ ? between(1, 150) : context);
    if (request.prompt.empty()) request.prompt.push_back(any_token());
    return request;
  }

  void choose_options(Request& request) {
    if (!one_in(8)) request.max_tokens = between(0, crowded_ || one_in(2) ? 300 : 4);
    if (one_in(3)) request.stop_tokens = {any_token(), any_token()};
    if (one_in(4)) request.logprobs = between(0, Odds::kMostAlternatives);
    request.score_prompt = request.media.empty() && one_in(8);
    request.reuse_cache = !one_in(10);
    Sampling& sampling = request.sampling;
    sampling.seed = random_();
    if (one_in(20)) sampling.presence_penalty = 0.5F;
    if (one_in(20)) sampling.frequency_penalty = 0.25F;
    if (one_in(20)) sampling.repetition_penalty = 1.5F;
    if (one_in(5)) sampling.logit_bias = {{any_token(), 3}, {any_token(), -1}};
    if (one_in(12)) sampling.top_k = kFragileTopK;
  }

  void add_request() {
    Request request = random_prompt();
    history_.push_back(request);
    choose_options(request);
    const int trigger = one_in(5) ? between(2, 25) : 0;
    for (int samples = one_in(8) ? 3 : 1; samples > 0; --samples, ++request.sampling.seed) {
      if (trigger > 0) request.constraint = echoing_constraint(trigger);
      const Outcome expected = rig_.expected(request);
      if (trigger > 0) request.constraint = echoing_constraint(trigger);
      tracked_[generator_.add(request)] = {expected};
      if (samples > 1) continue;
      std::vector<TokenId>& tokens = history_.back().prompt;
      tokens.insert(tokens.end(), expected.tokens.begin(), expected.tokens.end());
    }
  }

  void cancel_any() {
    const int back = between(1, std::min(static_cast<int>(tracked_.size()), 10));
    auto& [id, tracked] = *std::prev(tracked_.end(), back);
    generator_.cancel(id);
    tracked.cancelled = !tracked.seen.finish;
  }

  void step() {
    for (const Event& event : generator_.step()) {
      Tracked& tracked = tracked_.at(event.request);
      EXPECT_FALSE(tracked.cancelled || tracked.seen.finish) << "an event came after the end";
      tracked.seen.take(event);
    }
  }

  std::mt19937_64 random_;
  bool crowded_;  // short prompts with long answers, in little more than one context
  Rig rig_;
  Generator generator_;
  std::vector<Request> history_;  // prompts, each with an answer
  std::map<RequestId, Tracked> tracked_;
};

class RandomLoads : public ::testing::TestWithParam<int> {};

TEST_P(RandomLoads, GiveEachRequestWhatItWouldGetAlone) {
  constexpr int kSeeds = 20;
  int64_t preemptions = 0;
  int64_t cached_tokens = 0;
  for (int seed = GetParam() * kSeeds; seed < (GetParam() + 1) * kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    RandomLoad load(seed);
    load.run();
    load.expect_solo_outcomes();
    load.expect_every_page_back();
    preemptions += load.preemptions();
    cached_tokens += load.cached_tokens();
  }
  // Otherwise the loads have been too easy to show anything.
  EXPECT_GT(preemptions, 10);
  EXPECT_GT(cached_tokens, 5000);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomLoads, ::testing::Range(0, 5));

}  // namespace
}  // namespace quern::testing
