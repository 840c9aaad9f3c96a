// The scheduler and the paged cache, on an executor whose cache holds token ids and whose draws are
// a hash of everything that a real one would have depended on.
#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>

#include <deque>
#include <map>
#include <random>
#include <set>

#include "engine/benchmark.h"
#include "engine/doubles.h"
#include "support/allocations.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kFull = Window::kUnbounded;

uint64_t hash_of(int position, TokenId token) {
  return draw_key(token, position);
}

uint64_t hash_of(const Adjustment& adjustment) {
  if (adjustment.divisor == 1 && adjustment.shift == 0) return 0;
  return draw_key(std::bit_cast<uint32_t>(adjustment.divisor * 64 + adjustment.shift),
                  adjustment.token);
}

/// What the executor saw.
struct Record {
  std::vector<Batch> batches;
  int steps_ahead = 0;
  bool broken = false;  // makes every draw fail
};

class HashingExecutor final : public ForwardingExecutor {
 public:
  HashingExecutor(const Program& program, int depth, Record& record)
      : ForwardingExecutor(nullptr), program_(program), depth_(depth), record_(record) {
    for (const int pages : program.capacity.pages) pools_.emplace_back(pages * kPageSize);
  }

  int depth() const override { return depth_; }

  void submit(int plan, const Batch& batch) override {
    EXPECT_LT(std::ssize(pending_), depth_);
    EXPECT_TRUE(program_.plans[plan].bucket.holds(batch));
    expect_within_capacity(batch);
    record_.steps_ahead += pending_.empty() ? 0 : 1;
    record_.batches.push_back(batch);
    pending_.push_back(batch);
  }

  std::span<const int32_t> collect() override {
    Batch batch = std::move(pending_.at(0));
    pending_.pop_front();
    for (int32_t& token : batch.tokens) token = token < 0 ? drawn_.at(-1 - token) : token;
    for (size_t span = 0; span < batch.spans.size(); ++span) store(batch, span);
    drawn_.clear();
    for (size_t span = 0; span < batch.spans.size(); ++span) {
      const uint64_t hash = attend(batch, span);
      const int last_row = batch.spans[span].first_row + batch.spans[span].count - 1;
      if (drawn_.size() < batch.wanted.size() && batch.wanted[drawn_.size()] == last_row) {
        drawn_.push_back(draw(batch, batch.draws.at(drawn_.size()), hash));
      }
    }
    EXPECT_EQ(drawn_.size(), batch.draws.size());
    return drawn_;
  }

 private:
  void expect_within_capacity(const Batch& batch) const {
    EXPECT_LE(std::ssize(batch.spans), program_.capacity.spans);
    EXPECT_LE(std::ssize(batch.adjustments), program_.capacity.adjustments);
    for (const PageTable& table : batch.page_tables) {
      EXPECT_LE(std::ssize(table.pages), program_.capacity.page_entries);
      EXPECT_EQ(std::set(table.pages.begin(), table.pages.end()).size(), table.pages.size());
    }
  }

  uint64_t& slot(const Batch& batch, size_t group, size_t span, int position) {
    const PageTable& table = batch.page_tables[group];
    const int page = table.pages.at(table.origins.at(span) + position / kPageSize);
    return pools_[group].at(page * kPageSize + position % kPageSize);
  }

  void store(const Batch& batch, size_t index) {
    const Span& span = batch.spans[index];
    for (size_t group = 0; group < pools_.size(); ++group) {
      for (int row = 0; row < span.count; ++row) {
        slot(batch, group, index, span.position + row) =
            hash_of(span.position + row, batch.tokens.at(span.first_row + row));
      }
    }
  }

  // What the span's last token sees. Its first token's window must be listed too.
  uint64_t attend(const Batch& batch, size_t index) {
    const Span& span = batch.spans[index];
    const int last = span.position + span.count - 1;
    uint64_t hash = 0;
    for (size_t group = 0; group < pools_.size(); ++group) {
      const int behind = program_.graph.cache_groups[group].behind;
      slot(batch, group, index, std::max(span.position - behind, 0));
      for (int position = std::max(last - behind, 0); position <= last; ++position) {
        hash += slot(batch, group, index, position);
      }
    }
    return hash;
  }

  int32_t draw(const Batch& batch, const Draw& settings, uint64_t hash) const {
    for (int index = 0; index < settings.adjustment_count; ++index) {
      hash += hash_of(batch.adjustments.at(settings.first_adjustment + index));
    }
    return record_.broken ? kNoToken : static_cast<int32_t>((hash + settings.key) % kVocabulary);
  }

  const Program& program_;
  int depth_;
  Record& record_;
  std::vector<std::vector<uint64_t>> pools_;
  std::deque<Batch> pending_;
  std::vector<int32_t> drawn_;
};

struct Shape {
  std::vector<int> windows = {kFull};
  int depth = 2;
  int step_tokens = 64;
  Workload workload;
};

struct Rig {
  explicit Rig(const Shape& shape)
      : model(small_network(shape.windows),
              disguised_backend({.step_tokens = shape.step_tokens,
                                 .wrap =
                                     [this, depth = shape.depth](const Program& program, auto) {
                                       return std::make_unique<HashingExecutor>(program, depth,
                                                                                record);
                                     }}),
              shape.workload) {}

  Record record;
  Model model;
};

TokenId next_token(const Model& model, const Request& request, const std::vector<TokenId>& tokens) {
  const int length = static_cast<int>(tokens.size());
  uint64_t hash = draw_key(request.sampling.seed, length);
  for (const CacheGroup& group : model.program().graph.cache_groups) {
    for (int position = std::max(length - 1 - group.behind, 0); position < length; ++position) {
      hash += hash_of(position, tokens[position]);
    }
  }
  const Sampling& sampling = request.sampling;
  for (TokenId token = 0; token < kVocabulary && sampling.has_penalties(); ++token) {
    if (std::ranges::find(tokens, token) == tokens.end()) continue;
    const auto uses = static_cast<float>(
        std::count(tokens.begin() + std::ssize(request.prompt), tokens.end(), token));
    const float shift =
        uses == 0 ? 0 : -sampling.presence_penalty - uses * sampling.frequency_penalty;
    hash += hash_of({token, sampling.repetition_penalty, shift});
  }
  return static_cast<TokenId>(hash % kVocabulary);
}

/// The request's outcome with no pages, steps or other requests.
Outcome expected_outcome(const Model& model, const Request& request) {
  std::vector<TokenId> tokens = request.prompt;
  Outcome outcome;
  while (!outcome.finish) {
    tokens.push_back(next_token(model, request, tokens));
    outcome.tokens.push_back(tokens.back());
    if (std::ssize(tokens) >= model.context()) outcome.finish = Finish::context_full;
    if (std::ssize(outcome.tokens) == request.max_tokens) outcome.finish = Finish::length;
    if (std::ranges::count(request.stop_tokens, tokens.back()) > 0) outcome.finish = Finish::stop;
  }
  return outcome;
}

Request request_of(int length, int max_tokens, uint64_t seed = 0) {
  return {.prompt = random_tokens(length, kVocabulary, seed), .max_tokens = max_tokens};
}

class RandomLoad : public ::testing::TestWithParam<int> {
 protected:
  struct Tracked {
    Outcome expected;
    Outcome seen;
    bool cancelled = false;
  };

  int between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  bool one_in(int odds) { return between(1, odds) == 1; }

  Shape random_shape() {
    const std::vector<std::vector<int>> windows = {
        {kFull}, {63, kFull}, {0, 64}, {127}, {5, 130, kFull}};
    return {.windows = windows[GetParam() % windows.size()],
            .depth = between(1, 3),
            .step_tokens = between(1, 200),
            .workload = {.streams = between(1, 6), .context = between(2, 500)}};
  }

  // Often continues an earlier sequence, whole or in part, as a chat does.
  Request random_request(int context) {
    Request request;
    if (!sequences_.empty() && one_in(2)) {
      request.prompt = sequences_[random_() % sequences_.size()];
      if (one_in(2)) request.prompt.resize(between(0, static_cast<int>(request.prompt.size())));
    }
    for (int added = between(request.prompt.empty() ? 1 : 0, one_in(3) ? context : 8); added > 0;
         --added) {
      request.prompt.push_back(between(0, kVocabulary - 1));
    }
    request.prompt.resize(std::min<size_t>(request.prompt.size(), context));
    if (!one_in(8)) request.max_tokens = between(1, one_in(3) ? 150 : 4);
    if (one_in(2)) request.stop_tokens = {between(0, kVocabulary - 1), between(0, kVocabulary - 1)};
    request.sampling.seed = random_();
    if (one_in(12)) request.sampling.presence_penalty = 0.5F;
    if (one_in(12)) request.sampling.frequency_penalty = 0.25F;
    if (one_in(12)) request.sampling.repetition_penalty = 1.5F;
    return request;
  }

  void add_request(const Model& model, Generator& generator) {
    const Request request = random_request(model.context());
    const Outcome& expected =
        (tracked_[generator.add(request)] = {expected_outcome(model, request)}).expected;
    auto& sequence = sequences_.emplace_back(request.prompt);
    sequence.insert(sequence.end(), expected.tokens.begin(), expected.tokens.end());
  }

  void cancel_any(Generator& generator) {
    auto& [id, tracked] =
        *std::next(tracked_.begin(), between(0, static_cast<int>(tracked_.size()) - 1));
    generator.cancel(id);
    tracked.cancelled = !tracked.seen.finish;
  }

  void step(Generator& generator) {
    for (const Event& event : generator.step()) {
      Tracked& tracked = tracked_.at(event.request);
      EXPECT_FALSE(tracked.cancelled || tracked.seen.finish) << "an event came after the end";
      tracked.seen.tokens.push_back(event.token);
      tracked.seen.finish = event.finish;
    }
  }

  std::map<RequestId, Tracked>& tracked() { return tracked_; }

 private:
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  std::vector<std::vector<TokenId>> sequences_;
  std::map<RequestId, Tracked> tracked_;
};

TEST_P(RandomLoad, GivesEachRequestWhatItWouldGetAlone) {
  Rig rig(random_shape());
  Generator generator(rig.model);
  for (int added = 0; added < 40; ++added) {
    add_request(rig.model, generator);
    if (one_in(3)) cancel_any(generator);
    for (int steps = between(0, one_in(4) ? 60 : 3); steps > 0; --steps) step(generator);
  }
  while (!generator.idle()) step(generator);

  for (auto& [id, request] : tracked()) {
    if (request.cancelled) {
      request.expected.tokens.resize(request.seen.tokens.size());
      request.expected.finish.reset();
    }
    EXPECT_EQ(request.seen.tokens, request.expected.tokens) << "request " << id;
    EXPECT_EQ(request.seen.finish, request.expected.finish) << "request " << id;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomLoad, ::testing::Range(0, 40));

TEST(Scheduler, RunsAheadAndDiscardsTheStepAfterAStop) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 20);
  request.stop_tokens = {expected_outcome(rig.model, request).tokens[5]};
  const Outcome outcome = run_all(generator, {request})[0];
  EXPECT_EQ(outcome.finish, Finish::stop);
  EXPECT_EQ(rig.record.batches.size(), outcome.tokens.size() + 1);
  EXPECT_EQ(rig.record.steps_ahead, std::ssize(outcome.tokens));
  EXPECT_THAT(rig.record.batches.back().tokens, ElementsAre(sampled_by_previous_step(0)));
}

TEST(Scheduler, WaitsForTheNewestTokenWhenThereArePenalties) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 20);
  request.sampling.frequency_penalty = 1;
  run_all(generator, {request});
  EXPECT_EQ(rig.record.batches.size(), 20);
  EXPECT_EQ(rig.record.steps_ahead, 0);
}

TEST(Scheduler, RunsAheadWhileItSuppressesTokens) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 20);
  request.suppress_tokens = {7, kVocabulary, 7};
  run_all(generator, {request});
  EXPECT_EQ(rig.record.steps_ahead, 19);
  for (const Batch& batch : rig.record.batches) {
    ASSERT_EQ(batch.adjustments.size(), 1);
    EXPECT_EQ(batch.adjustments[0].token, 7);
    EXPECT_EQ(adjusted(1e30F, batch.adjustments[0]), -INFINITY);
  }
  request.suppress_tokens.resize(kMostSuppressed + 1);
  EXPECT_THAT(error_of([&] { generator.add(request); }), HasSubstr("expected at most 256"));
}

TEST(Scheduler, PutsDecodesBeforeChunksOfALongPrompt) {
  Rig rig({.workload = {.streams = 2}});
  Generator generator(rig.model);
  run_all(generator, {request_of(4, 10), request_of(300, 1, 1)});
  const std::vector<Span>& spans = rig.record.batches[1].spans;
  ASSERT_EQ(spans.size(), 2);
  EXPECT_EQ(std::pair(spans[0].position, spans[0].count), std::pair(4, 1));
  EXPECT_EQ(std::pair(spans[1].position, spans[1].count), std::pair(60, 63));
}

TEST(Scheduler, ReusesTheCacheAsFarAsTheWindowsReach) {
  struct Case {
    Shape shape;
    int common;  // of the 300 tokens that the first request leaves
    int cached;
  };
  for (const Case& each : {Case{{}, 100, 100},
                           {{.windows = {63, kFull}}, 300, 300},
                           {{.windows = {63, kFull}}, 255, 255},
                           {{.windows = {63, kFull}}, 254, 192}}) {
    Rig rig(each.shape);
    Generator generator(rig.model);
    const Request first = request_of(300, 1);
    run_all(generator, {first});
    Request second = request_of(each.common, 5);
    second.prompt.push_back((random_tokens(301, kVocabulary, 0)[each.common] + 1) % kVocabulary);
    const Outcome outcome = run_all(generator, {second})[0];
    EXPECT_EQ(outcome.cached_tokens, each.cached) << each.common;
    EXPECT_EQ(outcome.tokens, expected_outcome(rig.model, second).tokens);
  }
}

TEST(Scheduler, AllocatesNothingOnceRequestsHaveStarted) {
  const Rig rig({.windows = {63, kFull}, .workload = {.streams = 3}});
  Scheduler scheduler(rig.model.plan());
  for (int stream = 0; stream < 3; ++stream) {
    Request request = request_of(200, 700, stream);
    request.sampling.presence_penalty = 0.5F * static_cast<float>(stream);
    scheduler.add(request);
  }
  std::vector<int32_t> drawn(3);
  scheduler.next_step();
  const int64_t before = allocations();
  int steps = 0;
  for (; !scheduler.idle(); ++steps, scheduler.next_step()) {
    std::ranges::fill(drawn, steps % kVocabulary);
    scheduler.complete(drawn, {});
  }
  EXPECT_EQ(allocations(), before);
  EXPECT_GT(steps, 700);
}

TEST(Scheduler, RefusesWhatItCannotRun) {
  Rig rig({.workload = {.context = 20}});
  Generator generator(rig.model);
  const auto error_for = [&](const Request& request) {
    return error_of([&] { generator.add(request); });
  };
  EXPECT_THAT(error_for(request_of(21, 1)), HasSubstr("has 21 tokens but the context holds 20"));
  EXPECT_THAT(error_for(request_of(0, 1)), HasSubstr("no tokens"));
  EXPECT_THAT(error_for(request_of(5, 0)), HasSubstr("expected 1 or more"));
  EXPECT_THAT(error_for({.prompt = {-1}}), HasSubstr("id -1 is outside"));
  EXPECT_THAT(error_for({.prompt = {kVocabulary}}), HasSubstr("expected 0 to 49"));
  EXPECT_TRUE(generator.idle());
}

TEST(Generator, ReportsAFailedDrawAndLeavesTheModelUsable) {
  Rig rig({});
  rig.record.broken = true;
  EXPECT_THAT(error_of([&] {
                Generator generator(rig.model);
                run_all(generator, {request_of(9, 5)});
              }),
              HasSubstr("after 9 tokens are not finite"));
  rig.record.broken = false;
  Generator generator(rig.model);
  EXPECT_EQ(run_all(generator, {request_of(9, 5)})[0].tokens,
            expected_outcome(rig.model, request_of(9, 5)).tokens);
}

TEST(Benchmark, PrefillsFromAnEmptyCacheEveryRun) {
  Rig rig({});
  Benchmark benchmark(rig.model, {.prompt_tokens = 50, .runs = 3}, {});
  EXPECT_EQ(benchmark.prefill().rates.size(), 3);
  ASSERT_EQ(rig.record.batches.size(), 4);
  for (const Batch& batch : rig.record.batches) EXPECT_EQ(batch.tokens.size(), 50);
}

TEST(Benchmark, DecodesAllStreamsTogetherFromTheirDepth) {
  constexpr DecodeLoad kLoad{.streams = 5, .depth = 192};
  constexpr int kSteps = 100;
  Rig rig({.windows = {127, kFull}, .workload = {.streams = kLoad.streams}});
  Benchmark benchmark(rig.model, {.decode_steps = kSteps, .runs = 2, .loads = {kLoad}}, {});
  benchmark.decode(kLoad);
  int position = kLoad.depth;
  for (const Batch& batch : std::span(rig.record.batches).last(kSteps + 1)) {
    EXPECT_EQ(batch.draws.size(), kLoad.streams);
    for (const Span& span : batch.spans) EXPECT_EQ(span.position, position);
    ++position;
  }
}

}  // namespace
}  // namespace quern::testing
