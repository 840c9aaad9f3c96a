// What the scheduler puts into steps, case by case.
#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "engine/benchmark.h"
#include "engine/hashing_rig.h"
#include "support/allocations.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Runs the requests together, checks their tokens, and gives how much of the last was cached.
int cached_in(Rig& rig, Generator& generator, const std::vector<Request>& requests) {
  const std::vector<Outcome> outcomes = run_all(generator, requests);
  for (size_t index = 0; index < requests.size(); ++index) {
    EXPECT_EQ(outcomes[index].tokens, rig.expected(requests[index]).tokens);
  }
  return outcomes.back().cached_tokens;
}

// The first `common` tokens of a prompt, and then others.
Request parting_from(Request request, int common, int more = 10) {
  const TokenId other = (request.prompt.at(common) + 1) % kVocabulary;
  request.prompt.resize(common);
  request.prompt.insert(request.prompt.end(), more, other);
  return request;
}

TEST(Scheduler, RunsAheadAndDiscardsTheStepAfterAStop) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 20);
  request.stop_tokens = {rig.expected(request).tokens[5]};
  const Outcome outcome = run_all(generator, {request})[0];
  EXPECT_EQ(outcome.finish, Finish::stop);
  EXPECT_EQ(rig.batches.size(), outcome.tokens.size() + 1);
  EXPECT_EQ(rig.steps_ahead, std::ssize(outcome.tokens));
  EXPECT_THAT(rig.batches.back().tokens, ElementsAre(sampled_by_previous_step(0)));
}

TEST(Scheduler, WaitsForTheNewestTokenWhenThereArePenalties) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 20);
  request.sampling.frequency_penalty = 1;
  run_all(generator, {request});
  EXPECT_EQ(rig.batches.size(), 20);
  EXPECT_EQ(rig.steps_ahead, 0);
}

TEST(Scheduler, KeepsToARequestsOwnStepLimit) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 1);
  request.step_tokens = 4;
  cached_in(rig, generator, {request});
  std::vector<size_t> sizes;
  sizes.reserve(rig.batches.size());
  for (const Batch& batch : rig.batches) sizes.push_back(batch.tokens.size());
  EXPECT_THAT(sizes, ElementsAre(4, 4, 2));
}

TEST(Scheduler, StartsNoStepThatWouldOverwriteWantedLogits) {
  Rig rig({.workload = {.streams = 2}});
  Scheduler scheduler(rig.model.plan());
  scheduler.add(request_of(3, 20));
  Request request = request_of(4, 0);
  request.keeps_logits = true;
  scheduler.add(request);
  ASSERT_NE(scheduler.next_step(), nullptr);
  EXPECT_EQ(scheduler.next_step(), nullptr);
  EXPECT_EQ(scheduler.complete(std::array{1, 1}, {}).back().logits_row, 1);
  EXPECT_NE(scheduler.next_step(), nullptr);
  EXPECT_NE(scheduler.next_step(), nullptr);
}

TEST(Scheduler, RunsAheadWhileItSuppressesTokens) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 20);
  request.suppress_tokens = {7, kVocabulary, 7};
  run_all(generator, {request});
  EXPECT_EQ(rig.steps_ahead, 19);
  for (const Batch& batch : rig.batches) {
    ASSERT_EQ(batch.adjustments.size(), 1);
    EXPECT_EQ(batch.adjustments[0].token, 7);
    EXPECT_EQ(adjusted(1e30F, batch.adjustments[0]), -INFINITY);
  }
  request.suppress_tokens.resize(kMostSuppressed + 1);
  EXPECT_THAT(error_of([&] { generator.add(request); }), HasSubstr("expected at most 256"));
}

TEST(Scheduler, RunsAheadWhileAConstraintIsFree) {
  Rig rig({});
  Generator generator(rig.model);
  Request request = request_of(10, 300);
  request.constraint = echoing_constraint(25);
  run_all(generator, {request});
  int masked = 0;
  for (const Batch& batch : rig.batches) {
    if (batch.masks.empty()) continue;
    ++masked;
    EXPECT_GE(batch.tokens[0], 0);
  }
  EXPECT_GT(masked, 8);
  EXPECT_GT(rig.steps_ahead, 200);
  // One step is lost each time that the constraint sets in, for four tokens.
  EXPECT_EQ(rig.batches.size(), 300 + ceil_div(masked, 4));
}

TEST(Scheduler, TakesSmallChunksOfALongPromptWhileOthersAnswer) {
  Rig rig({.step_tokens = 256, .workload = {.streams = 2}});
  Generator generator(rig.model);
  run_all(generator, {request_of(4, 4), request_of(900, 1, 1)});
  std::vector<int> sizes(rig.batches.size());
  std::ranges::transform(rig.batches, sizes.begin(),
                         [](const Batch& batch) { return batch.rows(Rows::tokens); });
  EXPECT_THAT(sizes, ElementsAre(256, 32, 32, 32, 256, 256, 43));
  EXPECT_EQ(std::pair(rig.batches[1].spans[0].position, rig.batches[1].spans[0].count),
            std::pair(4, 1));
}

TEST(Scheduler, LetsAShortPromptPassALongOne) {
  Rig rig({.workload = {.streams = 2}});
  Generator generator(rig.model);
  generator.add(request_of(900, 1));
  const RequestId question = generator.add(request_of(20, 1, 1));
  generator.step();
  EXPECT_THAT(generator.step(), ElementsAre(::testing::Field(&Event::request, question)));
}

TEST(Scheduler, ComputesThePromptOfManySamplesOnce) {
  Rig rig({.windows = {63, kFull}, .workload = {.streams = 4, .context = 700}, .spare_pages = 8});
  Generator generator(rig.model);
  std::vector samples(4, request_of(650, 20));
  for (uint64_t seed = 0; Request& sample : samples) sample.sampling.seed = seed++;
  EXPECT_EQ(cached_in(rig, generator, samples), 640);
  EXPECT_EQ(rig.computed(), 640 + 4 * (10 + 19));
  // Four copies would not have fitted.
  EXPECT_LT(rig.model.program().capacity.pages[1], 2 * 11);
  EXPECT_EQ(std::ranges::max(rig.batches, {}, [](const Batch& batch) { return batch.spans.size(); })
                .spans.size(),
            4);
}

TEST(Scheduler, ReusesWholePagesAndTakesOverAPartialOne) {
  for (const auto [common, cached] : {std::pair(63, 0), {100, 64}, {256, 256}, {290, 290}}) {
    Rig rig({});
    Generator generator(rig.model);
    const Request first = request_of(300, 1);
    run_all(generator, {first});
    EXPECT_EQ(cached_in(rig, generator, {parting_from(first, common)}), cached);
    EXPECT_GE(cached_in(rig, generator, {first}), 256);
  }
}

// Long prompts and answers pass far more window pages than the pool has.
const Shape kSliding{.windows = {127, kFull}, .workload = {.context = 16'000}};

TEST(Scheduler, ResumesAtThePromptsEndWhenTheReasoningIsDropped) {
  Rig rig(kSliding);
  Generator generator(rig.model);
  const Request first = request_of(2565, 2500);
  ASSERT_LT(rig.model.program().capacity.pages[0], 2500 / kPageSize);
  run_all(generator, {first});
  EXPECT_EQ(cached_in(rig, generator, {request_of(2600, 1)}), 2560);
  Request other_cue = parting_from(first, 2559);
  other_cue.max_tokens = 1;
  EXPECT_EQ(cached_in(rig, generator, {other_cue}), 2496);
}

TEST(Scheduler, ResumesWhereTurnsEnd) {
  constexpr TokenId kEndOfTurn = 0;
  Rig rig(kSliding);
  Generator generator(rig.model);
  Request chat = request_of(9000, 1);
  chat.stop_tokens = {kEndOfTurn};
  std::ranges::replace(chat.prompt, kEndOfTurn, 1);
  for (const int position : {1000, 2000, 3000, 8990}) chat.prompt[position] = kEndOfTurn;
  run_all(generator, {chat});
  EXPECT_EQ(cached_in(rig, generator, {parting_from(chat, 3005)}), 2944);
  EXPECT_EQ(cached_in(rig, generator, {parting_from(chat, 1005)}), 960);
}

TEST(Scheduler, LearnsWherePromptsPart) {
  Rig rig(kSliding);
  Generator generator(rig.model);
  const Request first = request_of(4000, 1);
  run_all(generator, {first});
  EXPECT_EQ(cached_in(rig, generator, {parting_from(first, 1000, 3000)}), 0);
  EXPECT_EQ(cached_in(rig, generator, {parting_from(first, 1001)}), 960);
}

TEST(Scheduler, KnowsMediaByTheirContent) {
  Rig rig({.step_tokens = 256, .blocks = true});
  Generator generator(rig.model);
  Request request = request_of(256, 1);
  const auto cached_with = [&](int content) {
    request.media = {{70, excerpt_of(150, content)}};
    return cached_in(rig, generator, {request});
  };
  EXPECT_EQ(cached_with(0), 0);
  EXPECT_EQ(cached_with(1), 64);
  EXPECT_EQ(cached_with(0), 192);
}

TEST(Scheduler, EvictsWhatWasUsedLongestAgo) {
  Rig rig({.workload = {.context = 6 * kPageSize}});
  Generator generator(rig.model);
  const auto cached_of = [&](int seed) {
    Request request = request_of(2 * kPageSize, 1, seed);
    return cached_in(rig, generator, {request});
  };
  // A prompt's last token is always computed, and with it its page.
  EXPECT_THAT((std::array{cached_of(0), cached_of(1), cached_of(2), cached_of(0), cached_of(3),
                          cached_of(4), cached_of(0), cached_of(1)}),
              ElementsAre(0, 0, 0, 64, 0, 0, 64, 0));
}

TEST(Scheduler, KeepsWhatACancelledRequestHasComputed) {
  Rig rig({});
  Generator generator(rig.model);
  const Request request = request_of(900, 5);
  const RequestId id = generator.add(request);
  for (int step = 0; step < 3; ++step) generator.step();
  EXPECT_EQ(generator.statistics().pages_used, 4);
  generator.cancel(id);
  EXPECT_EQ(generator.statistics().pages_used, 0);
  EXPECT_TRUE(generator.step().empty());
  EXPECT_TRUE(generator.idle());
  EXPECT_EQ(cached_in(rig, generator, {request}), 4 * 64);
}

TEST(Scheduler, QueuesAndPreemptsWhenPagesRunShort) {
  Rig rig({.workload = {.streams = 3, .context = 640}, .spare_pages = 0});
  Generator generator(rig.model);
  for (int seed = 0; seed < 3; ++seed) generator.add(request_of(200, 2, seed));
  generator.step();
  const SchedulerStatistics now = generator.statistics();
  EXPECT_EQ(std::pair(now.running, now.waiting), std::pair(2, 1));
  while (!generator.idle()) generator.step();
  EXPECT_EQ(generator.statistics().preemptions, 0);

  cached_in(rig, generator, {request_of(9, 500, 3), request_of(9, 500, 4), request_of(9, 500, 5)});
  EXPECT_THAT(generator.statistics().preemptions,
              ::testing::AllOf(::testing::Ge(2), ::testing::Le(4)));
}

TEST(Scheduler, HoldsNewcomersBackWhileAPictureWaitsForPages) {
  const Rig rig({.windows = {63}, .step_tokens = 256, .workload = {.streams = 5}, .blocks = true});
  MemoryPlan plan = rig.model.plan();
  plan.program.capacity.pages = {7};  // the picture needs five, and each other request one
  Scheduler scheduler(plan);
  constexpr RequestId kPicture = 4;
  for (int index = 0; index < 40; ++index) {
    Request request = index == kPicture ? request_of(320, 1) : request_of(2, 10 + index, index);
    if (index == kPicture) request.media = {{70, excerpt_of(240, 0)}};
    scheduler.add(request);
  }
  const std::vector<int32_t> drawn(5);
  std::vector<RequestId> finished;
  while (scheduler.next_step() != nullptr) {
    for (const Event& event : scheduler.complete(drawn, {})) {
      if (event.finish) finished.push_back(event.request);
    }
  }
  ASSERT_EQ(finished.size(), 40);
  EXPECT_THAT(std::span(finished).first(5), ::testing::Contains(kPicture));
}

TEST(Scheduler, ScoresAPromptManyRowsAtATime) {
  Rig rig({.step_tokens = 512, .workload = {.streams = 2, .serving = true}});
  Generator generator(rig.model);
  Request request = request_of(390, 0);
  run_all(generator, {request});
  rig.batches.clear();
  request.score_prompt = true;
  const Outcome outcome = run_all(generator, {request})[0];
  EXPECT_EQ(outcome.odds.size(), 389);
  EXPECT_EQ(outcome.odds, rig.expected(request).odds);
  EXPECT_EQ(outcome.finish, Finish::length);
  EXPECT_TRUE(outcome.tokens.empty());
  EXPECT_EQ(rig.batches.size(), 3);
}

TEST(Scheduler, AllocatesNothingOnceRequestsHaveBeenAdded) {
  const Rig rig({.windows = {63, kFull}, .workload = {.streams = 3}, .spare_pages = 4});
  Scheduler scheduler(rig.model.plan());
  for (int index = 0; index < 5; ++index) {
    Request request = request_of(200, 700, index / 2);
    request.sampling.presence_penalty = 0.5F * static_cast<float>(index);
    if (index == 1) request.constraint = echoing_constraint(1);
    scheduler.add(request);
  }
  std::vector<int32_t> drawn(3);
  const int64_t before = allocations();
  for (int step = 0; scheduler.next_step() != nullptr; ++step) {
    std::ranges::fill(drawn, step % 16 * 3);
    scheduler.complete(drawn, {});
  }
  EXPECT_EQ(allocations(), before);
  EXPECT_TRUE(scheduler.idle());
  EXPECT_GT(scheduler.statistics().preemptions, 0);
}

TEST(Scheduler, RefusesWhatItCannotRun) {
  Rig rig({.workload = {.context = 20}});
  Generator generator(rig.model);
  const auto error_for = [&](const Request& request) {
    return error_of([&] { generator.add(request); });
  };
  EXPECT_THAT(error_for(request_of(21, 1)), HasSubstr("has 21 tokens but the context holds 20"));
  EXPECT_THAT(error_for(request_of(0, 1)), HasSubstr("no tokens"));
  EXPECT_THAT(error_for(request_of(5, -1)), HasSubstr("expected 0 or more"));
  EXPECT_THAT(error_for({.prompt = {1}, .logprobs = 21}), HasSubstr("expected 0 to 20"));
  EXPECT_THAT(error_for({.prompt = {1}, .sampling = {.logit_bias = {{kVocabulary, 1}}}}),
              HasSubstr("id 50 is outside"));
  EXPECT_THAT(error_for({.prompt = {1}, .sampling = {.logit_bias = std::vector<LogitBias>(1025)}}),
              HasSubstr("logit_bias lists 1025 tokens"));
  EXPECT_THAT(error_for({.prompt = {1}, .media = {{0, excerpt_of(1, 0)}}, .score_prompt = true}),
              HasSubstr("only text"));
  EXPECT_THAT(error_for({.prompt = {-1}}), HasSubstr("id -1 is outside"));
  EXPECT_THAT(error_for({.prompt = {kVocabulary}}), HasSubstr("expected 0 to 49"));
  EXPECT_TRUE(generator.idle());
}

// Fails to give a mask, or else to take a token.
class FaultyConstraint final : public Constraint {
 public:
  explicit FaultyConstraint(bool free) : free_(free) {}
  bool is_free() const override { return free_; }
  void fill_mask(std::span<uint32_t> /*mask*/) override { fail(Fault::unsupported, "no mask"); }
  void accept(TokenId /*token*/) override { fail(Fault::internal, "no token"); }

 private:
  bool free_;
};

TEST(Scheduler, FailsOnlyTheRequestAtFault) {
  Rig rig({.workload = {.streams = 4}});
  Generator generator(rig.model);
  std::vector requests(4, request_of(9, 200));
  requests[1].sampling.top_k = kFragileTopK;
  requests[2].constraint = std::make_shared<FaultyConstraint>(false);
  requests[3].constraint = std::make_shared<FaultyConstraint>(true);
  for (const Request& request : requests) generator.add(request);
  Outcome sound;
  std::vector<std::string> errors(4);
  while (!generator.idle()) {
    for (const Event& event : generator.step()) {
      if (event.request == 0) sound.take(event);
      EXPECT_EQ(event.finish == Finish::failed, event.error.has_value());
      if (event.error) errors[event.request] = event.error->what();
    }
  }
  EXPECT_EQ(sound.tokens, rig.expected(requests[0]).tokens);
  EXPECT_THAT(errors, ElementsAre("", HasSubstr("are not finite"), "no mask", "no token"));
}

TEST(Benchmark, PrefillsFromAnEmptyCacheEveryRun) {
  Rig rig({});
  Benchmark benchmark(rig.model, {.prompt_tokens = 50, .runs = 3}, {});
  EXPECT_EQ(benchmark.prefill().rates.size(), 3);
  ASSERT_EQ(rig.batches.size(), 4);
  for (const Batch& batch : rig.batches) EXPECT_EQ(batch.tokens.size(), 50);
}

TEST(Benchmark, DecodesAllStreamsTogetherFromTheirDepth) {
  constexpr DecodeLoad kLoad{.streams = 5, .depth = 192};
  constexpr int kSteps = 100;
  Rig rig({.windows = {127, kFull}, .workload = {.streams = kLoad.streams}});
  Benchmark benchmark(rig.model, {.decode_steps = kSteps, .runs = 2, .loads = {kLoad}}, {});
  benchmark.decode(kLoad);
  int position = kLoad.depth;
  for (const Batch& batch : std::span(rig.batches).last(kSteps + 1)) {
    EXPECT_EQ(batch.draws.size(), kLoad.streams);
    for (const Span& span : batch.spans) EXPECT_EQ(span.position, position);
    ++position;
  }
}

}  // namespace
}  // namespace quern::testing
