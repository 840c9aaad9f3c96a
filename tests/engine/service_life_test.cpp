// Loading, cancelling, failing and draining.
#include <gmock/gmock.h>

#include <ctime>
#include <thread>

#include "engine/doubles.h"
#include "engine/served.h"

namespace quern::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Reason = Refusal::Reason;

template <typename Action>
std::optional<Reason> refusal_of(const Action& action) try {
  action();
  return {};
} catch (const Refusal& refusal) {
  return refusal.reason();
}

TEST(ServiceLoading, ServesEachModelOnceItIsReady) {
  std::promise<void> may_load;
  const auto open = [&](const ModelSource& model) {
    const auto wrap = [&may_load](const Program&, std::unique_ptr<Executor> inner) {
      may_load.get_future().wait_for(kPatience);
      return inner;
    };
    return disguised_backend(model.name == kRerank.name ? Disguise{.wrap = wrap} : Disguise{});
  };
  std::vector<std::string> told;
  Service service({kEmbed, {"lost", "tests/fixtures/no-such-model"}, kRerank},
                  {.on_loaded = [&](const ModelStatus& status) { told.push_back(status.name); },
                   .open_backend = open});
  ASSERT_TRUE(eventually([&] { return service.model("embed").state == ModelState::ready; }));
  EXPECT_EQ(service.health(), Health::loading);
  EXPECT_FALSE(result_of(service.embed(embedding(1))).vectors.empty());
  EXPECT_EQ(refusal_of([&] { service.rerank({"rerank", "a", {"b"}}); }), Reason::loading);
  EXPECT_EQ(refusal_of([&] { service.embed({"lost", {"a"}}); }), Reason::model_failed);
  EXPECT_THAT(service.model("lost").error, HasSubstr("no-such-model"));

  may_load.set_value();
  service.wait_until_loaded();
  EXPECT_EQ(service.health(), Health::serving);
  EXPECT_THAT(told, ElementsAre("lost", "embed", "rerank"));
}

TEST(ServiceLoading, MayBeCutShort) {
  std::atomic<int> loads = 0;
  const auto wrap = [&](const Program&, std::unique_ptr<Executor> inner) {
    ++loads;
    std::this_thread::sleep_for(300ms);
    return inner;
  };
  {
    const Service brief({kEmbed, kRerank}, {.open_backend = [&](const ModelSource&) {
                          return disguised_backend({.wrap = wrap});
                        }});
  }
  EXPECT_LT(loads, 2);
}

TEST(ServiceLoading, KeepsToOneBudget) {
  ModelSource second = kChat;
  second.name = "second";
  second.aliases.clear();
  const std::vector models{kChat, kEmbed, second};
  Served roomy(models);
  const int64_t one_model = roomy->model("chat").footprint.total();
  const int64_t cache = roomy->model("chat").footprint.cache;

  const int64_t budget = roomy->memory().planned - cache;
  Served tight(models, {.memory = budget});
  EXPECT_EQ(tight->memory().budget, budget);
  EXPECT_LE(tight->memory().planned, budget);
  EXPECT_GT(tight->memory().planned, budget - cache / 8);
  EXPECT_LT(tight.statistics(kChat).pages, roomy.statistics(kChat).pages);
  EXPECT_NEAR(tight.statistics(kChat).pages, tight.statistics(second).pages, 2);

  Served short_of_one({kChat, second, kEmbed}, {.memory = (one_model - cache) * 3 / 2});
  EXPECT_THAT(short_of_one->model("second").error,
              AllOf(HasSubstr("needs"), HasSubstr("for other models"), HasSubstr("--memory")));
  EXPECT_EQ(result_of(short_of_one->generate(continuing("a", 3))).usage.generated_tokens, 3);
  EXPECT_EQ(Served({kChat}, {.memory = 1000})->health(), Health::failed);
}

// The job is cancelled while its model is held at a step, and no step may follow that one.
template <typename Job>
void expect_no_step_after_cancelling(Served& served, const ModelSource& model, int steps, Job job) {
  Gate& gate = served.gate(model);
  gate.hold_after(steps);
  const Started started(std::move(job));
  gate.wait_until_holding();
  const size_t begun = gate.steps().size();
  started.cancel();
  gate.open();
  EXPECT_EQ(started.fault(), Fault::cancelled);
  EXPECT_EQ(gate.steps().size(), begun);
  const ModelStatistics statistics = served.statistics(model);
  EXPECT_EQ(statistics.cancellations, 1);
  EXPECT_EQ(statistics.running + statistics.queued + statistics.pages_in_use, 0);
}

TEST(ServiceCancelling, StopsAPrefillAndKeepsItsWork) {
  Served served({kChat}, {.streams = 2});
  const GenerationRequest request = continuing(std::string(400, 'a'), 5);
  expect_no_step_after_cancelling(served, kChat, 1, served->generate(request));
  EXPECT_EQ(served.statistics(kChat).generated_tokens, 0);
  EXPECT_GT(result_of(served->generate(request)).usage.cached_tokens, 0);
}

TEST(ServiceCancelling, StopsEveryChoice) {
  Served served({kChat}, {.streams = 2});
  GenerationRequest request = continuing("a", 100);
  request.choices = 3;
  expect_no_step_after_cancelling(served, kChat, 5, served->generate(request));
  EXPECT_GT(served.statistics(kChat).generated_tokens, 0);
}

TEST(ServiceCancelling, StopsTheTowers) {
  Served served({kChat});
  const GenerationRequest request{"", {asking("a", "wide.png"), asking("a", "tall.png")}};
  expect_no_step_after_cancelling(served, kChat, 0, served->generate(request));
}

TEST(ServiceCancelling, StopsEmbedding) {
  Served served({kEmbed});
  expect_no_step_after_cancelling(served, kEmbed, 1, served->embed(embedding(500)));
}

TEST(ServiceCancelling, StopsDenoising) {
  Served served({kPaint});
  expect_no_step_after_cancelling(served, kPaint, 4, served->paint(painting(20)));
  EXPECT_EQ(result_of(served->paint(painting(1))).pictures.size(), 1);
}

TEST(ServiceCancelling, TakesAJobFromTheQueue) {
  Served served({kChat}, {.streams = 1});
  Gate& gate = served.gate(kChat);
  gate.hold_after(0);
  const Started first(served->generate(continuing("a", 50)));
  const Started queued(served->generate(continuing("b", 50)));
  gate.hold_after(3);
  gate.wait_until_holding();
  EXPECT_EQ(served.statistics(kChat).running, 1);
  EXPECT_EQ(served.statistics(kChat).queued, 1);
  queued.cancel();
  gate.hold_after(1);
  EXPECT_EQ(queued.fault(), Fault::cancelled);
  EXPECT_TRUE(queued.updates().empty());
  gate.open();
  EXPECT_EQ(first.result().usage.generated_tokens, 50);
}

TEST(ServiceCancelling, MayComeBeforeTheStart) {
  Served served({kChat});
  const GenerationJob job = served->generate(continuing("a", 5));
  job.cancel();
  EXPECT_EQ(Started(job).fault(), Fault::cancelled);
  EXPECT_TRUE(served.gate(kChat).steps().empty());
}

TEST(ServiceFaults, OfOneRequestLeaveTheOthers) {
  Served served({kChat});
  Gate& gate = served.gate(kChat);
  gate.hold_after(0);
  const Started spoiled(served->generate(continuing("a", 30)));
  const Started sound(served->generate(continuing("b", 30)));
  const Started unheard(served->generate(continuing("c", 30)),
                        std::function([](const GenerationUpdate&) { throw std::range_error(""); }));
  gate.spoil_a_draw = true;
  gate.open();
  EXPECT_EQ(spoiled.fault(), Fault::bad_input);
  EXPECT_EQ(unheard.fault(), Fault::internal);
  EXPECT_EQ(sound.result().choices[0].tokens,
            result_of(served->generate(continuing("b", 30))).choices[0].tokens);
  EXPECT_EQ(served.statistics(kChat).failures, 1);
}

TEST(ServiceFaults, OfADeviceTakeItsModelOutOfService) {
  Served served({kChat, kEmbed}, {.streams = 1});
  Gate& gate = served.gate(kChat);
  gate.hold_after(2);
  const Started running(served->generate(continuing("a", 30)));
  const Started queued(served->generate(continuing("b", 30)));
  const GenerationJob prepared = served->generate(continuing("c", 30));
  gate.wait_until_holding();
  gate.broken = true;
  gate.open();
  EXPECT_EQ(running.fault(), Fault::device);
  EXPECT_EQ(queued.fault(), Fault::device);
  EXPECT_EQ(Started(prepared).fault(), Fault::device);
  EXPECT_THAT(served->model("chat").error, HasSubstr("on fire"));
  EXPECT_EQ(refusal_of([&] { served->generate(continuing("a", 1)); }), Reason::model_failed);
  EXPECT_FALSE(result_of(served->embed(embedding(1))).vectors.empty());
}

TEST(ServiceQueue, HasOnlySoManyPlaces) {
  Served served({kChat}, {.streams = 1, .queue = 1});
  const auto ask = [&] { return served->generate(continuing("a", 2)); };
  served.gate(kChat).hold_after(0);
  const Started first(ask());
  std::optional unstarted = ask();
  EXPECT_EQ(refusal_of(ask), Reason::queue_full);
  unstarted.reset();
  const Started second(ask());
  EXPECT_EQ(refusal_of(ask), Reason::queue_full);
  served.gate(kChat).open();
  first.result();
  EXPECT_EQ(refusal_of(ask), std::nullopt);
}

TEST(ServiceQueue, MergesWhatASlowListenerHasNotHeard) {
  Served served({kChat}, {.backlog = 4});
  std::promise<void> may_listen;
  const std::function stall = [permission = may_listen.get_future().share()](
                                  const GenerationUpdate&) { permission.wait_for(kPatience); };
  const Started job(served->generate(continuing("a", 100)), stall);
  ASSERT_TRUE(eventually([&] { return served.statistics(kChat).generated_tokens == 100; }));
  may_listen.set_value();
  EXPECT_EQ(job.updates().size(), 5);
  std::string text;
  for (const GenerationUpdate& update : job.updates()) text += update.delta.answer;
  EXPECT_EQ(text, job.result().choices[0].answer);
}

TEST(ServiceDraining, FinishesWhatWasAccepted) {
  Served served({kChat}, {.streams = 1});
  served.gate(kChat).hold_after(0);
  const Started running(served->generate(continuing("a", 20)));
  const Started queued(served->generate(continuing("b", 20)));
  served->drain();
  EXPECT_EQ(served->health(), Health::draining);
  EXPECT_EQ(refusal_of([&] { served->generate(continuing("c", 1)); }), Reason::draining);
  EXPECT_FALSE(served->wait_until_idle(10ms));
  served.gate(kChat).open();
  EXPECT_TRUE(served->wait_until_idle(kPatience));
  EXPECT_TRUE(running.has_ended() && queued.has_ended());
  EXPECT_EQ(queued.result().usage.generated_tokens, 20);
}

TEST(ServiceDraining, IsNotNeededBeforeDestruction) {
  std::optional<Served> served(std::in_place, std::vector{kChat});
  served->gate(kChat).delay = 20ms;
  const Started running((*served)->generate(continuing("a", 500)));
  const GenerationJob unstarted = (*served)->generate(continuing("b", 5));
  served.reset();
  EXPECT_TRUE(running.has_ended());
  EXPECT_EQ(running.fault(), Fault::cancelled);
  running.cancel();
  EXPECT_EQ(Started(unstarted).fault(), Fault::cancelled);
}

TEST(ServiceIdling, TakesNoProcessorTime) {
  Service service({kChat, kEmbed}, {.device = "cpu", .backend = {.threads = 2}});
  service.wait_until_loaded();
  result_of(service.generate(continuing("a", 3)));
  result_of(service.embed(embedding(1)));
  std::this_thread::sleep_for(100ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 200);
}

}  // namespace
}  // namespace quern::testing
