// What the memory plan does when a GPU is too small, or shrinks. The kernels' side is in parity.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "engine/doubles.h"
#include "engine/verify.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kLayers = 12;
constexpr int kContext = 256;
constexpr int64_t kOverhead = 50'000;

Network deep_network() {
  return small_network(std::vector(kLayers, Window::kUnbounded));
}

Workload capped(std::optional<int64_t> memory, BackendOptions options = {.threads = 1}) {
  return {.context = kContext, .memory = memory, .spill = options};
}

Model model_for(const Workload& workload, Network network = deep_network()) {
  return {std::move(network), disguised_backend({.gpu_overhead = kOverhead}), workload};
}

// The smallest cap under which nothing spills.
int64_t whole_cap(const Network& network = deep_network()) {
  const auto backend = disguised_backend({.gpu_overhead = kOverhead});
  return appetite_of(network, *backend, capped({})).least + kOverhead;
}

std::vector<TokenId> answer_of(Model& model) {
  Generator generator(model);
  const Request request{.prompt = random_tokens(100, kVocabulary, 1), .max_tokens = 20};
  return run_all(generator, {request}).front().tokens;
}

TEST(Spill, MovesTheLeastThatFitsInOrder) {
  EXPECT_FALSE(model_for(capped(whole_cap())).plan().spill);
  std::pair<int, int> last;
  for (int64_t cap = whole_cap() - 1; cap > whole_cap() / 4; cap -= whole_cap() / 50) {
    const Model model = model_for(capped(cap));
    const Spill& spill = model.plan().spill.value();
    const int64_t spare = cap - kOverhead - model.plan().footprint.total();
    EXPECT_GE(spare, 0);
    EXPECT_LT(spare, whole_cap() / kLayers) << "one move fewer would have fitted";
    EXPECT_GE(std::pair(spill.layers, spill.caches), last);
    EXPECT_TRUE(spill.caches == 0 || spill.layers == kLayers - 1);
    last = {spill.layers, spill.caches};
  }
  EXPECT_GT(last.second, kLayers / 2);
}

TEST(Spill, MovesExpertsBeforeAnythingElse) {
  const Network network = trace_network(open_checkpoint("tests/fixtures/models/gpt-oss"));
  int64_t cap = whole_cap(network) - 1;
  while (model_for(capped(cap), network).plan().spill.value().is_idle()) cap -= cap / 100;
  const Model model = model_for(capped(cap), network);
  const Spill& spill = model.plan().spill.value();
  EXPECT_GT(spill.expert_layers, 0);
  EXPECT_EQ(spill.layers + spill.caches, 0);
  EXPECT_THAT(model.plan().placement().value(),
              AllOf(HasSubstr("--memory allows"), HasSubstr("the CPU holds the experts of")));
}

TEST(Spill, AnswersAndVerifiesAsTheWholeModelDoes) {
  Model whole = model_for(capped({}));
  for (const int64_t cap : {whole_cap() * 9 / 10, whole_cap() / 3}) {
    Model spilled = model_for(capped(cap));
    ASSERT_FALSE(spilled.program().visits.empty());
    EXPECT_EQ(answer_of(spilled), answer_of(whole));
    EXPECT_TRUE(verify(spilled, {.prompt_tokens = 10}).passed);
  }
}

TEST(Spill, KeepsEveryStepOnOneDeviceForTheSameBits) {
  const Model model = model_for(capped(whole_cap() / 2, {.threads = 1, .batch_invariant = true}));
  EXPECT_FALSE(model.plan().spill.value().is_idle());
  EXPECT_TRUE(model.program().visits.empty());
}

TEST(Spill, IsRefusedWithTheNumbersWhenEvenThatIsTooMuch) {
  EXPECT_THAT(error_of([] { model_for(capped(kOverhead + 1000)); }),
              AllOf(HasSubstr("even with its layers on the CPU"),
                    HasSubstr("--memory allows 1.0 kB beside the driver's 50.0 kB")));
}

TEST(Spill, AsksAServerForNoMoreThanItsRoom) {
  const auto backend = disguised_backend({.gpu_overhead = kOverhead});
  const Appetite appetite = appetite_of(deep_network(), *backend, capped(whole_cap() / 2));
  EXPECT_LE(appetite.most + kOverhead, whole_cap() / 2);
  const int64_t share = share_memory({&appetite, 1}, *backend, whole_cap() / 2).front();
  EXPECT_EQ(model_for(capped(share)).plan().footprint.total(), appetite.least);
}

class ShrinkingGpu : public ::testing::Test {
 protected:
  int64_t free_ = 2 * whole_cap();
  std::vector<std::string> notes_;
  Model model_{deep_network(), disguised_backend({.gpu_overhead = kOverhead, .gpu_memory = &free_}),
               capped({}), [this](const std::string& line) { notes_.push_back(line); }};
};

TEST_F(ShrinkingGpu, IsPlannedForAgain) {
  Model whole = model_for(capped({}));
  free_ = whole_cap() / 2;
  EXPECT_EQ(answer_of(model_), answer_of(whole));
  EXPECT_LE(model_.plan().footprint.total(), free_);
  EXPECT_THAT(notes_, ElementsAre(HasSubstr("another program has taken memory"),
                                  HasSubstr("so the CPU holds")));
}

TEST_F(ShrinkingGpu, FailsWithTheCauseWhenTooLittleIsLeft) {
  free_ = 1000;
  EXPECT_THAT(error_of([&] { model_.load(); }),
              AllOf(HasSubstr("another program has taken memory"), HasSubstr("has only 1.0 kB")));
}

}  // namespace
}  // namespace quern::testing
