// tests/python compares the jobs' results with the command line's. These check how they arrive.
#include <array>
#include <numeric>

#include "capi/common.h"

namespace quern::testing {
namespace {

constexpr const char* kPainter = "tests/fixtures/pictures/z-image";

std::vector<float> values_of(const Job& job) {
  const quern_result result = job.result();
  return {result.values, result.values + result.rows * result.columns};
}

TEST(Jobs, StreamTheTextOfTheirResult) {
  const Model model = on_cpu(kGemma);
  const Sampler sampler = Sampler().seed(3);
  const std::array messages{sized(quern_message{.role = "user", .content = str("a b")})};
  const Job job = model.chat(messages, {.sampler = sampler.get(), .max_tokens = 12});
  std::string text;
  while (const auto event = job.next()) {
    if (event->kind == QUERN_EVENT_TEXT) text += event->text.data;
  }
  EXPECT_NE(text, "");
  EXPECT_EQ(text, job.text());
  EXPECT_EQ(job.result().finish, QUERN_FINISH_LENGTH);
  EXPECT_EQ(job.result().token_count, 12);
  EXPECT_FALSE(job.next(0));
}

TEST(Jobs, WaitNoLongerThanAskedAndEndWhenCancelledOrReleased) {
  const Model model(kPainter, {.device = "cpu"});
  std::optional<Job> endless = model.draw("a mill", {.width = 128, .height = 128, .steps = 1000});
  const Job waiting = model.draw("a mill", {.width = 16, .height = 16, .steps = 1});
  const Job cancelled = model.draw("a mill", {.width = 16, .height = 16});
  EXPECT_EQ(waiting.next(20)->kind, QUERN_EVENT_NONE);
  cancelled.cancel();
  EXPECT_THAT([&] { cancelled.next(); }, fails(QUERN_CANCELLED, "cancelled"));
  EXPECT_THAT([&] { cancelled.result(); }, fails(QUERN_CANCELLED, "cancelled"));
  endless.reset();
  EXPECT_EQ(waiting.next(20'000)->kind, QUERN_EVENT_STEP);
}

TEST(Jobs, DrawWithTheirStepsAndSeed) {
  const uint64_t seed = 0;
  const Job job =
      on_cpu(kPainter).draw("a mill", {.seed = &seed, .width = 32, .height = 16, .steps = 2});
  std::vector<int> steps;
  while (const auto event = job.next()) steps.insert(steps.end(), {event->step, event->steps});
  EXPECT_THAT(steps, ::testing::ElementsAre(1, 2, 2, 2));
  const quern_result made = job.result();
  EXPECT_EQ(std::tuple(made.width, made.height, made.seed), std::tuple(32, 16, seed));

  // Its pixels are those of its file, if a model sees the same in both.
  const std::array media{
      sized(quern_media{.data = made.png.data, .length = made.png.length, .kind = QUERN_IMAGE}),
      sized(quern_media{.data = made.pixels,
                        .length = size_t{32} * 16 * 3,
                        .kind = QUERN_IMAGE,
                        .width = 32,
                        .height = 16})};
  const Model encoder = on_cpu(kEncoder);
  const auto vector_of = [&](const quern_media& picture) {
    return values_of(encoder.embed(std::array{sized(quern_input{.media = &picture})}));
  };
  const std::vector<float> vector = vector_of(media[0]);
  EXPECT_NEAR(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0), 1, 1e-5);
  EXPECT_EQ(vector, vector_of(media[1]));
  EXPECT_NE(vector, vector_of(sized(quern_media{.path = kPicture, .kind = QUERN_IMAGE})));
}

TEST(Jobs, AreRefusedAtOnceWithTheCause) {
  const Model model = on_cpu(kGemma);
  const auto chat = [&](quern_message message, quern_generate_options options = {}) {
    return [=] { model.chat(std::array{sized(message)}, options); };
  };
  const auto attach = [&](quern_media media) {
    return [=] {
      const quern_media own = sized(media);
      chat({.role = "user", .content = str("é"), .media = &own, .media_count = 1})();
    };
  };
  EXPECT_THAT(chat({}), fails(QUERN_INVALID_ARGUMENT, "messages[0].role is NULL"));
  EXPECT_THAT(chat({.role = "human"}), fails(QUERN_INVALID_ARGUMENT, "one of system"));
  EXPECT_THAT(chat({.role = "user"}, {.max_tokens = -1}),
              fails(QUERN_INVALID_ARGUMENT, "max_tokens"));
  EXPECT_THAT(chat({.role = "user"}, {.schema = str("{")}), fails(QUERN_BAD_INPUT, "schema"));
  EXPECT_THAT(attach({.path = kPicture}), fails(QUERN_INVALID_ARGUMENT, "QUERN_IMAGE"));
  EXPECT_THAT(attach({.kind = QUERN_IMAGE}), fails(QUERN_INVALID_ARGUMENT, "a path or data"));
  EXPECT_THAT(attach({.path = "no.png", .kind = QUERN_IMAGE}), fails(QUERN_IO_ERROR, "no.png"));
  EXPECT_THAT(attach({.path = kPicture, .offset = 3, .kind = QUERN_IMAGE}),
              fails(QUERN_INVALID_ARGUMENT, "0 to 2"));
  EXPECT_THAT(attach({.path = kPicture, .offset = 1, .kind = QUERN_IMAGE}),
              fails(QUERN_BAD_INPUT, "UTF-8"));
  EXPECT_THAT(attach({.data = "rgb", .length = 3, .kind = QUERN_IMAGE, .width = 2, .height = 1}),
              fails(QUERN_INVALID_ARGUMENT, "take 6"));
  EXPECT_THAT([&] { model.generate("a", {.reasoning = "low"}); },
              fails(QUERN_INVALID_ARGUMENT, "for a chat"));
  EXPECT_THAT([&] { model.generate(std::string(9000, 'q')); },
              fails(QUERN_CONTEXT_OVERFLOW, "512"));
  EXPECT_THAT([&] { model.draw("a mill"); }, fails(QUERN_UNSUPPORTED, "does not make pictures"));
}

}  // namespace
}  // namespace quern::testing
