// With a batch-invariant backend, nothing that the scheduler does changes a request's bits.
#include <gtest/gtest.h>

#include "engine/devices.h"
#include "engine/doubles.h"
#include "parity/oracle.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

constexpr int kContext = 256;
constexpr int kStreams = 12;

class Deterministic : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(device_)) GTEST_SKIP() << *reason;
  }

  std::unique_ptr<Backend> backend() const {
    return open_backend(device_, {.threads = 2, .batch_invariant = true});
  }
  Model model(const Workload& workload) const { return {network_, backend(), workload}; }

  // A few long requests, two of which begin alike, among enough short ones to fill larger steps.
  std::vector<Request> requests() const {
    std::vector<Request> made;
    const auto add = [&](int length, int max_tokens, uint64_t text) {
      made.push_back({.prompt = random_tokens(length, network_.vocabulary(), text),
                      .max_tokens = max_tokens,
                      .sampling = {.top_p = made.size() % 2 == 0 ? 1 : 0.9F, .seed = made.size()},
                      .logprobs = 3});
    };
    add(60, 150, 0);
    add(3, 140, 1);
    add(200, 8, 2);
    add(135, 4, 2);
    add(70, 2, 3);
    made.back().score_prompt = true;
    while (made.size() < kStreams) add(static_cast<int>(made.size()), 7, made.size());
    return made;
  }

  const std::string device_ = std::get<0>(GetParam());
  const Checkpoint checkpoint_ = open_checkpoint(kTinyModels / std::get<1>(GetParam()));
  const Network network_ = trace_network(checkpoint_);
};

void expect_same(const char* label, const std::vector<Outcome>& actual,
                 const std::vector<Outcome>& expected) {
  for (size_t index = 0; index < expected.size(); ++index) {
    EXPECT_EQ(actual[index].tokens, expected[index].tokens) << label << ", request " << index;
    EXPECT_EQ(actual[index].odds, expected[index].odds) << label << ", request " << index;
  }
}

TEST_P(Deterministic, GivesTheSameBitsAloneBatchedCachedAndPreempted) {
  std::vector<Outcome> alone;
  Model single = model({.context = kContext});
  for (const Request& request : requests()) {
    Generator cold(single);
    alone.push_back(run_all(cold, {request})[0]);
    ASSERT_EQ(alone.back().finish, Finish::length);
    ASSERT_GE(alone.back().odds.size(), 4 * alone.back().tokens.size());
  }

  Workload serving{.streams = kStreams, .context = kContext, .serving = true};
  Model roomy = model(serving);
  Generator generator(roomy);
  expect_same("batched", run_all(generator, requests()), alone);
  const std::vector<Outcome> cached = run_all(generator, requests());
  expect_same("cached", cached, alone);
  EXPECT_GE(cached[2].cached_tokens, 192);

  serving.memory = appetite_of(network_, *backend(), serving).least + backend()->overhead();
  Model tight = model(serving);
  Generator crowded(tight);
  expect_same("preempted", run_all(crowded, requests()), alone);
  EXPECT_GT(crowded.statistics().preemptions, 0);
}

INSTANTIATE_TEST_SUITE_P(
    , Deterministic,
    ::testing::Combine(::testing::ValuesIn(kDevices),
                       ::testing::Values("gpt-oss", "llama", "llama-k-quants.gguf", "qwen3-mlx",
                                         "gemma4-e", "gemma4-experts-q4.gguf")),
    [](const auto& test) {
      return test_name(std::get<0>(test.param) + " " + std::get<1>(test.param));
    });

class ScoredPrompt : public ::testing::TestWithParam<std::string> {};

TEST_P(ScoredPrompt, HasTheOddsOfTransformers) {
  if (const auto reason = why_unavailable(GetParam())) GTEST_SKIP() << *reason;
  const TinyAnswers answers("gemma4-e");
  const Checkpoint checkpoint = open_checkpoint(kTinyModels / "gemma4-e");
  Model model(trace_network(checkpoint), open_backend(GetParam(), {}),
              {.context = static_cast<int>(answers.ids.size()), .serving = true});
  Generator generator(model);
  const Outcome outcome =
      run_all(generator, {{.prompt = answers.ids, .max_tokens = 0, .score_prompt = true}})[0];
  ASSERT_EQ(outcome.odds.size(), answers.ids.size() - 1);

  const size_t width = model.vocabulary();
  std::vector<float> actual;
  std::vector<float> expected;
  for (const auto& [token, logprob] : outcome.odds) {
    const auto row = std::span(answers.logits).subspan(actual.size() * width, width);
    double sum = 0;
    for (const float logit : row) sum += std::exp(double{logit});
    actual.push_back(logprob);
    expected.push_back(static_cast<float>(row[answers.ids[actual.size()]] - std::log(sum)));
  }
  EXPECT_LE(compare_rows(actual, expected, 1).worst,
            GetParam() == "reference" ? kReferenceWorstRow : kTunedMedianRow);
}

INSTANTIATE_TEST_SUITE_P(, ScoredPrompt, ::testing::ValuesIn(kDevices), device_name);

}  // namespace
}  // namespace quern::testing
