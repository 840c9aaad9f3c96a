// The memory plan, generation, scoring and verification, on real kernels.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/devices.h"
#include "engine/doubles.h"
#include "engine/reply.h"
#include "engine/score.h"
#include "engine/verify.h"
#include "support/devices.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

Model model_for(const Workload& workload, Disguise disguise = {}) {
  return {small_network({31, Window::kUnbounded}), disguised_backend(std::move(disguise)),
          workload};
}

Appetite appetite_with(const Workload& workload) {
  return appetite_of(small_network({31, Window::kUnbounded}), *disguised_backend({}), workload);
}

std::vector<std::pair<int, int>> buckets_of(const Model& model, bool decode) {
  std::vector<std::pair<int, int>> sizes;
  for (const Plan& plan : model.program().plans) {
    if (plan.bucket.decode == decode) sizes.emplace_back(plan.bucket.tokens, plan.bucket.wanted);
  }
  return sizes;
}

TEST(MemoryPlan, HasBucketsForDecodePrefillAndScoring) {
  using P = std::pair<int, int>;
  const Model serving = model_for({.streams = 12}, {.step_tokens = 2048});
  EXPECT_THAT(buckets_of(serving, true),
              ElementsAre(P{1, 1}, P{2, 2}, P{4, 4}, P{8, 8}, P{12, 12}));
  EXPECT_THAT(buckets_of(serving, false), ElementsAre(P{8, 8}, P{64, 12}, P{512, 12}, P{2048, 12}));
  EXPECT_THAT(buckets_of(model_for({.scored_rows = 100}), false),
              ElementsAre(P{8, 8}, P{64, 64}, P{100, 100}));
  EXPECT_THAT(buckets_of(model_for({.longest = 20}), false), ElementsAre(P{8, 1}, P{64, 1}));
}

TEST(MemoryPlan, GivesASlidingGroupItsWindowsAStepAndSomeToKeep) {
  const Model model = model_for({.streams = 4, .context = 6400}, {.step_tokens = 128});
  EXPECT_THAT(model.program().capacity.pages, ElementsAre((4 + 6) * 3 + 2, 4 * 100));
}

TEST(MemoryPlan, GivesAServerAsManyPagesAsFit) {
  constexpr int64_t kPageBytes = 32'768;
  Workload workload{.streams = 64, .context = 6400, .serving = true};
  const Appetite appetite = appetite_with(workload);
  const auto pages_with = [&](int64_t memory) {
    workload.memory = memory;
    const Model model = model_for(workload);
    EXPECT_LE(model.plan().footprint.total(), memory);
    EXPECT_EQ(model.program().capacity.spans, 64);
    return model.program().capacity.pages.back();
  };
  EXPECT_EQ(pages_with(appetite.least), 100);
  EXPECT_EQ(pages_with(appetite.most), 64 * 100);
  EXPECT_EQ(pages_with(appetite.most - 1000 * kPageBytes), 64 * 100 - 1000);
  EXPECT_THAT(error_of([&] { pages_with(appetite.least - 1); }),
              AllOf(HasSubstr("for 6400 tokens"), HasSubstr("lower --context")));
}

TEST(MemoryPlan, SharesWhatIsSpareEvenlyAmongModels) {
  const auto backend = disguised_backend({});
  const std::vector<Appetite> models{{100, 10'000}, {50, 50}, {200, 230}, {10, 10'000}};
  EXPECT_THAT(share_memory(models, *backend, 1000), ElementsAre(405, 50, 230, 315));
  EXPECT_THAT(share_memory(models, *backend, {}), ElementsAre(10'000, 50, 230, 10'000));
  EXPECT_THAT(error_of([&] { share_memory(models, *backend, 359); }),
              AllOf(HasSubstr("need 360"), HasSubstr("--memory allows 359")));
}

TEST(MemoryPlan, TakesTheLargestContextThatFits) {
  EXPECT_EQ(model_for({}).context(), kTrainedContext);
  EXPECT_EQ(model_for({.longest = 1 << 20}).context(), kTrainedContext);
  const int64_t bytes = appetite_with({.context = 640}).least;
  const Model tight = model_for({.memory = bytes});
  EXPECT_EQ(tight.plan().step_tokens, 64);
  EXPECT_EQ(tight.context(), 640);
  EXPECT_LE(tight.plan().footprint.total(), bytes);
  EXPECT_LT(model_for({.memory = bytes - 1}).context(), 640);
}

TEST(MemoryPlan, RefusesWithTheNumbers) {
  EXPECT_THAT(error_of([] { model_for({.memory = 1000}); }),
              AllOf(HasSubstr("weights 157.4 kB"), HasSubstr("--memory allows 1.0 kB")));
  EXPECT_THAT(error_of([] { model_for({.context = 100'000, .memory = 2'000'000}); }),
              AllOf(HasSubstr("for 100000 tokens"), HasSubstr("lower --context")));
}

TEST(Devices, RefusesByName) {
  EXPECT_THAT(error_of([] { open_backend("vulkan:", {}); }), HasSubstr("unknown device"));
  EXPECT_THAT(error_of([] { open_backend("tpu", {}); }), HasSubstr("unknown device 'tpu'"));
}

TEST(Sampling, PrefersTheUserThenTheCheckpoint) {
  const Sampling sampling = resolve_sampling({.overrides = {.temperature = 0.5F}, .seed = 7},
                                             {.temperature = 0.9F, .top_k = 20});
  EXPECT_EQ(std::tuple(sampling.temperature, sampling.top_k, sampling.top_p, sampling.seed),
            std::tuple(0.5F, 20, 1.0F, 7));
}

TEST(Sampling, RefusesValuesOutOfRange) {
  const std::vector<std::pair<SamplingChoices, std::string>> cases = {
      {{.overrides = {.temperature = -1}}, "temperature"},
      {{.overrides = {.temperature = std::numeric_limits<float>::infinity()}}, "temperature"},
      {{.overrides = {.top_k = -1}}, "top-k"},
      {{.overrides = {.top_p = 0}}, "top-p"},
      {{.overrides = {.top_p = std::numeric_limits<float>::quiet_NaN()}}, "top-p"},
      {{.overrides = {.min_p = 1.5F}}, "min-p"},
      {{.presence_penalty = 3}, "presence"},
      {{.frequency_penalty = -3}, "frequency"},
      {{.overrides = {.repetition_penalty = 0}}, "repetition"},
      {{.logit_bias = {{1, 101}}}, "logit bias"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT(error_of([&] { resolve_sampling(each.first, {}); }), HasSubstr(each.second));
  }
}

TEST(Generator, GivesManyStreamsTheTokensOfEachAlone) {
  std::vector<Request> requests;
  requests.reserve(7);
  for (int index = 0; index < 7; ++index) {
    requests.push_back({.prompt = random_tokens(1 + 29 * index, kVocabulary, index),
                        .max_tokens = 80 - 9 * index,
                        .sampling = {.temperature = index % 3 == 0 ? 0.0F : 0.8F,
                                     .top_k = index % 2 * 10,
                                     .repetition_penalty = index == 3 ? 1.3F : 1.0F,
                                     .seed = static_cast<uint64_t>(index)}});
  }
  Model shared = model_for({.streams = 4}, {.step_tokens = 24});
  Generator generator(shared);
  const std::vector<Outcome> together = run_all(generator, requests);
  for (size_t index = 0; index < requests.size(); ++index) {
    Model own = model_for({});
    Generator alone(own);
    EXPECT_EQ(together[index].tokens, run_all(alone, {requests[index]})[0].tokens) << index;
  }
}

std::pair<Score, std::vector<float>> score_in_chunks(const std::vector<TokenId>& tokens,
                                                     int chunk) {
  Model model = model_for({.scored_rows = chunk});
  std::vector<float> logits;
  const Score result = score(model, tokens, [&](std::span<const float> rows) {
    logits.insert(logits.end(), rows.begin(), rows.end());
  });
  return {result, logits};
}

TEST(Score, IsTheSameInAnyChunks) {
  const std::vector<TokenId> tokens = random_tokens(200, kVocabulary, 0);
  const auto [whole, logits] = score_in_chunks(tokens, 256);
  ASSERT_EQ(logits.size(), tokens.size() * kVocabulary);
  double log_likelihood = 0;
  for (size_t row = 0; row + 1 < tokens.size(); ++row) {
    double sum = 0;
    for (int token = 0; token < kVocabulary; ++token)
      sum += std::exp(logits[row * kVocabulary + token]);
    log_likelihood += logits[row * kVocabulary + tokens[row + 1]] - std::log(sum);
  }
  EXPECT_NEAR(whole.perplexity(), std::exp(-log_likelihood / 199), 1e-3);
  for (const int chunk : {1, 37}) {
    const auto [result, chunked] = score_in_chunks(tokens, chunk);
    EXPECT_THAT(chunked, Pointwise(FloatNear(1e-4F), logits)) << chunk;
    EXPECT_NEAR(result.log_likelihood, whole.log_likelihood, 1e-3);
  }
}

/// Reasons for three tokens, then answers with a letter for each, of which it holds one back.
class LetterParser final : public ReplyParser {
 public:
  ReplyDelta push(TokenId) override {
    const std::string letter(1, static_cast<char>('a' + count_++));
    return count_ <= 3 ? ReplyDelta{letter, ""} : ReplyDelta{"", std::exchange(held_, letter)};
  }
  ReplyDelta finish() override { return {"", held_}; }

 private:
  int count_ = 0;
  std::string held_;
};

TEST(Reply, EndsForTheRightReason) {
  struct Case {
    ReplyOptions options;
    int patience;  // steps before the listener cancels
    std::string answer;
    Finish finish;
  };
  Model model = model_for({.context = 12});
  Generator generator(model);
  for (const Case& each : {Case{{.max_tokens = 6}, 99, "def", Finish::length},
                           {{}, 99, "defghij", Finish::context_full},
                           {{}, 5, "de", Finish::cancelled},
                           {{.stop_strings = {"b", "fg"}}, 99, "de", Finish::stop},
                           {{.max_tokens = 6, .stop_strings = {"fg"}}, 99, "def", Finish::length},
                           {{.max_tokens = 6, .stop_strings = {"ef"}}, 99, "d", Finish::stop}}) {
    std::string heard;
    int steps = 0;
    const Prompt prompt{{1, 2}, {}, [] { return std::make_unique<LetterParser>(); }};
    const Reply reply =
        generate_reply(generator, prompt, each.options, [&](const ReplyDelta& delta) {
          heard += delta.answer;
          return ++steps < each.patience;
        });
    EXPECT_EQ(std::tuple(reply.reasoning, reply.answer, heard, reply.finish),
              std::tuple("abc", each.answer, each.answer, each.finish));
    EXPECT_TRUE(generator.idle());
  }
}

struct Defect {
  std::string tensor;  // the op that holds it is wrong
  bool in_decode = false;
  bool writes_nothing = false;  // otherwise its last row is a fifth too large, residual aside
};

class DefectiveExecutor final : public ForwardingExecutor {
 public:
  DefectiveExecutor(const Program& program, std::unique_ptr<Executor> inner, Defect defect)
      : ForwardingExecutor(std::move(inner)), program_(program), defect_(std::move(defect)) {}

  void run_op(int plan, int index, const Batch& batch) override {
    const auto* linear = std::get_if<op::Linear>(&program_.plans[plan].ops[index]);
    const bool wrong = linear != nullptr &&
                       program_.plans[plan].bucket.decode == defect_.in_decode &&
                       program_.graph.weights[linear->projections[0].weight].name == defect_.tensor;
    if (wrong && defect_.writes_nothing) return;
    ForwardingExecutor::run_op(plan, index, batch);
    if (wrong) spoil(plan, *linear, batch);
  }

 private:
  void spoil(int plan, const op::Linear& linear, const Batch& batch) {
    const Value& value = program_.graph.values[linear.outputs[0]];
    std::vector<float> rows(static_cast<size_t>(batch.rows(value.rows)) * value.width);
    std::vector<float> residual(rows.size());
    read(plan, linear.outputs[0], rows);
    if (linear.residual) read(plan, *linear.residual, residual);
    for (size_t at = rows.size() - value.width; at < rows.size(); ++at) {
      rows[at] += 0.2F * (rows[at] - residual[at]);
    }
    write(plan, linear.outputs[0], rows);
  }

  const Program& program_;
  Defect defect_;
};

Verification verify_with(const std::string& device, const Defect& defect) {
  Model model = model_for({}, {.device = device, .wrap = [&](const Program& program, auto inner) {
                                 return std::make_unique<DefectiveExecutor>(
                                     program, std::move(inner), defect);
                               }});
  return verify(model, {.prompt_tokens = 70, .threads = 1});
}

class Verify : public ::testing::TestWithParam<std::string> {};

TEST_P(Verify, PassesASoundBackend) {
  const Verification result = verify_with(GetParam(), {.tensor = "none"});
  EXPECT_TRUE(result.passed);
  EXPECT_EQ(std::pair(result.checks.back().step, result.checks.back().tensor),
            std::pair(std::string("decode"), std::string("head")));
}

TEST_P(Verify, NamesTheOpThatIsWrong) {
  for (const Defect& defect : {Defect{"layer1.output"}, {"layer0.output", true}, {"head", true}}) {
    const Verification result = verify_with(GetParam(), defect);
    const OpCheck& last = result.checks.back();
    EXPECT_FALSE(result.passed);
    EXPECT_EQ(last.tensor, defect.tensor);
    EXPECT_EQ(last.step, defect.in_decode ? "decode" : "prompt");
    EXPECT_EQ(last.row, defect.in_decode ? 0 : 69);
    EXPECT_NEAR(last.error, 0.2, 0.01);
  }
}

TEST_P(Verify, CatchesAnOpThatWritesNothing) {
  const Verification result = verify_with(GetParam(), {.tensor = "head", .writes_nothing = true});
  EXPECT_FALSE(result.passed);
  EXPECT_TRUE(std::isinf(result.checks.back().error));
}

INSTANTIATE_TEST_SUITE_P(Devices, Verify, ::testing::Values("reference", "cpu"), device_name);

}  // namespace
}  // namespace quern::testing
