#include <algorithm>
#include <future>
#include <thread>

#include "capi/common.h"
#include "capi/recorded.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

class ContextLogits : public ::testing::TestWithParam<std::string> {};

TEST_P(ContextLogits, MatchTransformersOnManyThreadsBesideOtherWork) {
  std::optional<Model> model;
  try {
    model.emplace(kGemma, quern_model_options{.device = GetParam().c_str(), .streams = 4});
  } catch (const Error& error) {
    if (!is_optional(GetParam())) throw;
    GTEST_SKIP() << error.what();
  }
  const Recorded recorded("gemma4-e");
  const auto errors_from = [&](size_t first) {
    // Its penalty changes logits in place, in the steps that the contexts share.
    const Sampler penalized = Sampler().set(QUERN_PRESENCE_PENALTY, 2);
    const Job other = model->generate("a", {.sampler = penalized.get(), .max_tokens = 20});
    const Context context(*model, {.step_tokens = static_cast<int32_t>(first)});
    std::vector<double> errors;
    for (const size_t count : {first, first + 1, first + 2, size_t{64}, size_t{65}, first + 9}) {
      const size_t kept = std::min(count, context.tokens().size());
      context.rewind(kept);
      context.append(std::span(recorded.ids).subspan(kept, count - kept));
      context.process();
      errors.push_back(recorded.error_after(count, context.logits()));
    }
    std::ranges::sort(errors);
    return errors;
  };
  std::vector<std::future<std::vector<double>>> threads;
  for (const size_t first : {7, 20, 33, 41, 50})
    threads.push_back(std::async(std::launch::async, errors_from, first));
  for (auto& thread : threads) {
    const std::vector<double> errors = thread.get();
    EXPECT_LT(errors[errors.size() / 2], 5e-2);
    EXPECT_LT(errors.back(), GetParam() == "reference" ? 2e-4 : 0.3);  // another row is off by 1
  }
}

INSTANTIATE_TEST_SUITE_P(, ContextLogits, ::testing::Values("reference", "cpu", "cuda", "vulkan"),
                         device_name);

TEST(Context, KeepsTheCacheThroughARewindAndAReset) {
  const Context context(on_cpu(kGemma));
  const Recorded recorded("gemma4-e");
  const std::span ids = std::span(recorded.ids).first(70);
  context.append(ids);
  context.process();
  const std::vector<float> first = copy_of(context.logits());
  EXPECT_EQ(context.info().reused, 0);

  context.reset();
  EXPECT_TRUE(context.tokens().empty());
  context.append(ids);
  context.process();
  EXPECT_EQ(context.info().reused, 69);  // the last token is computed for its logits
  EXPECT_EQ(copy_of(context.logits()), first);

  context.rewind(66);
  context.append(std::vector<quern_token>{(ids[66] + 1) % 80, 9});
  context.process();
  EXPECT_EQ(context.info().reused, 66);
}

TEST(Context, DrawsTheSameTokensAtOnceOneByOneAndAsAJob) {
  const Model model = on_cpu(kGemma);
  const Sampler sampler = Sampler()
                              .seed(5)
                              .set(QUERN_TEMPERATURE, 0.3)
                              .set(QUERN_FREQUENCY_PENALTY, 2)
                              .set(QUERN_PRESENCE_PENALTY, 2);
  const Context context(model);
  context.append("a b c");
  const size_t prompt = context.tokens().size();
  const std::vector<quern_token> whole = context.sample(sampler, 30).tokens;
  ASSERT_GT(whole.size(), 10);

  context.rewind(prompt);
  for (const quern_token token : whole) ASSERT_EQ(context.sample(sampler).tokens.front(), token);
  EXPECT_EQ(copy_of(context.tokens().subspan(prompt)), whole);
  EXPECT_EQ(tokens_of(model.generate("a b c", {.sampler = sampler.get(), .max_tokens = 30})),
            whole);

  context.rewind(prompt);
  EXPECT_NE(context.sample(Sampler().seed(5).set(QUERN_TEMPERATURE, 0.3), 30).tokens, whole);
}

TEST(Context, TakesTheLargestLogitAtTemperatureZero) {
  const Context context(on_cpu(kGemma));
  context.append("a b c");
  context.process();
  const auto best = std::ranges::max_element(context.logits()) - context.logits().begin();
  EXPECT_EQ(context.sample(greedy()).tokens.front(), best);
}

TEST(Context, TakesPicturesAndSoundAsAJobDoes) {
  const Model model = on_cpu(kGemma);
  const std::array media{sized(quern_media{.path = kPicture, .kind = QUERN_IMAGE}),
                         sized(quern_media{.path = kClip, .kind = QUERN_AUDIO})};
  const Sampler sampler = Sampler().seed(1);
  const Job job = model.generate(
      "a b", {.sampler = sampler.get(), .max_tokens = 8, .media = media.data(), .media_count = 2});
  const int64_t prompt = job.result().prompt_tokens;

  const Context context(model);
  context.append(media[0]);
  const size_t after_picture = context.tokens().size();
  context.append("a b");
  context.append(media[1]);
  EXPECT_EQ(context.tokens().size(), prompt);
  context.process();
  const std::vector<float> with_media = copy_of(context.logits());
  const std::vector<quern_token> ids = copy_of(context.tokens());
  EXPECT_EQ(context.sample(sampler, 8).tokens, tokens_of(job));
  EXPECT_THAT([&] { context.rewind(after_picture / 2); }, fails(QUERN_INVALID_ARGUMENT, "inside"));

  context.reset();
  context.append(ids);
  context.process();
  EXPECT_NE(copy_of(context.logits()), with_media);
}

TEST(Context, RefusesWhatDoesNotFitAndStaysAsItWas) {
  const Context context(on_cpu(kGemma), {.capacity = 4});
  EXPECT_THAT([&] { context.process(); }, fails(QUERN_INVALID_STATE, "empty"));
  context.append(std::vector<quern_token>{2, 20, 21});
  EXPECT_THAT([&] { context.logits(); }, fails(QUERN_INVALID_STATE, "process it first"));
  EXPECT_THAT([&] { context.append(std::vector<quern_token>{1, 2}); },
              fails(QUERN_CONTEXT_OVERFLOW, "3 of 4"));
  EXPECT_THAT([&] { context.append(std::vector<quern_token>{83}); },
              fails(QUERN_BAD_INPUT, "0 to 82"));
  EXPECT_THAT([&] { context.append(std::string_view("\xFF")); }, fails(QUERN_BAD_INPUT, "UTF-8"));
  EXPECT_THAT([&] { context.rewind(4); }, fails(QUERN_INVALID_ARGUMENT, "4 tokens of 3"));
  EXPECT_THAT(copy_of(context.tokens()), ::testing::ElementsAre(2, 20, 21));
  EXPECT_EQ(context.sample(greedy(), 9).tokens.size(), 1);
  EXPECT_THAT([&] { context.sample(greedy()); }, fails(QUERN_CONTEXT_OVERFLOW, "full"));
  EXPECT_THAT([] { const Context none(on_cpu(kEncoder)); }, fails(QUERN_UNSUPPORTED, "generate"));
}

TEST(Context, IsCancelledFromAnotherThreadWhichMayDoNothingElseWithIt) {
  const Context context(on_cpu(kGemma, 100'000), {.step_tokens = 1});
  context.append(std::vector<quern_token>(99'000, 20));
  auto processing = std::async(std::launch::async, [&] {
    quern_status status = QUERN_INVALID_STATE;
    while (status == QUERN_INVALID_STATE) status = quern_context_process(context.get());
    return status;
  });
  quern_context_info info{.size = sizeof info};
  while (quern_context_describe(context.get(), &info) == QUERN_OK) std::this_thread::yield();
  EXPECT_THAT(quern_last_error(), ::testing::HasSubstr("another thread"));
  do {
    context.cancel();
  } while (processing.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready);
  EXPECT_EQ(processing.get(), QUERN_CANCELLED);
  context.rewind(3);
  context.process();
  EXPECT_EQ(context.logits().size(), 83);
}

}  // namespace
}  // namespace quern::testing
