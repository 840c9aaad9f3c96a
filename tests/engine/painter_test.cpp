// Orders, jobs and memory plans of a picture model. tests/parity checks the pictures themselves.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "engine/doubles.h"
#include "engine/paint_job.h"
#include "engine/tiles.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/hollow_files.h"
#include "synth/formats.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

constexpr int64_t kGigabyte = 1'000'000'000;
constexpr PictureSize kLargest{128, 128};

PictureModel tiny_model(PipelineVariant variant = PipelineVariant::turbo) {
  Pipeline files = open_pipeline("tests/fixtures/pictures/z-image");
  files.variant = variant;
  return PictureModel(files);
}

PainterBackends backends_of(Disguise disguise = {.device = "cpu"}) {
  const std::shared_ptr<const Backend> backend = disguised_backend(std::move(disguise));
  return {backend, backend};
}

Picture gray(PictureSize size) {
  return {size, std::vector<uint8_t>(size.area() * Picture::kChannels, 100)};
}

std::vector<std::vector<uint8_t>> finish(PaintJob& job) {
  std::vector<std::vector<uint8_t>> pictures;
  while (!job.finished()) {
    if (const auto painting = job.advance()) pictures.push_back(painting->picture.pixels);
  }
  return pictures;
}

auto paint(Painter& painter, const PaintRequest& request) {
  PaintJob job(painter, painter.prepare(request));
  return finish(job);
}

TEST(Noise, IsGaussianAndUnrelatedBetweenSeeds) {
  const std::vector<float> noise = gaussian_noise(16, {128, 128}, 1).values;
  const std::vector<float> next = gaussian_noise(16, {128, 128}, 2).values;
  const auto mean_of = [&](const auto& term) {
    double sum = 0;
    for (size_t at = 1; at < noise.size(); ++at) sum += term(at);
    return sum / static_cast<double>(noise.size());
  };
  EXPECT_NEAR(mean_of([&](size_t at) { return noise[at]; }), 0, 0.01);
  EXPECT_NEAR(mean_of([&](size_t at) { return std::pow(noise[at], 2); }), 1, 0.01);
  EXPECT_NEAR(mean_of([&](size_t at) { return std::pow(noise[at], 4); }), 3, 0.1);
  EXPECT_NEAR(mean_of([&](size_t at) { return noise[at] * noise[at - 1]; }), 0, 0.01);
  EXPECT_NEAR(mean_of([&](size_t at) { return noise[at] * next[at]; }), 0, 0.01);
}

TEST(Tiles, PutEveryPixelBackInItsPlace) {
  constexpr Layer kLayer{.scale = 2, .channels = 3};
  for (const Raster latent : {Raster{26, 14}, Raster{8, 20}, Raster{2, 38}}) {
    std::vector<float> input(latent.pixels() * 12);
    std::iota(input.begin(), input.end(), 0.0F);
    const auto copy = [](std::span<const float> tile, Raster size) {
      EXPECT_LE(std::max(size.height, size.width), 8);
      return std::vector(tile.begin(), tile.end());
    };
    EXPECT_THAT(work_in_tiles(input, latent, kLayer, kLayer, 8, copy),
                Pointwise(FloatNear(1e-2), input));
  }
}

TEST(PaintOrder, HasTheDefaultsOfItsVariant) {
  const PaintOrder turbo = tiny_model().prepare({});
  EXPECT_THAT(turbo.noise_levels,
              Pointwise(FloatNear(1e-6), {1., .954545, .9, .833333, .75, .642857, .5, .3, 0.}));
  EXPECT_EQ(turbo.size(), (PictureSize{1024, 1024}));
  EXPECT_TRUE(turbo.negative_tokens.empty() && turbo.notes.empty());

  const PaintOrder base = tiny_model(PipelineVariant::base).prepare({});
  EXPECT_EQ(base.steps(), 28);
  EXPECT_EQ(base.request.guidance, 4);
  EXPECT_EQ(base.negative_tokens, base.tokens);
  EXPECT_THAT(tiny_model(PipelineVariant::unknown).prepare({}).notes,
              ElementsAre(HasSubstr("Turbo, which is assumed")));
}

TEST(PaintOrder, TakesTheStrengthsShareOfTheSteps) {
  const PictureModel model = tiny_model();
  const Picture source = gray({50, 30});
  const PaintOrder order = model.prepare({.source = source});
  EXPECT_EQ(order.steps(), 5);
  EXPECT_EQ(order.request.source->size, (PictureSize{48, 32}));
  EXPECT_THAT(order.notes, ElementsAre(HasSubstr("resized from 50x30 to 48x32")));
  EXPECT_EQ(model.prepare({.steps = 10, .source = source}).steps(), 6);
  EXPECT_EQ(model.prepare({.steps = 1, .source = source, .strength = 0.01F}).steps(), 1);
  EXPECT_EQ(model.prepare({.source = source, .mask = gray({9, 9})}).steps(), 8);
}

TEST(PaintOrder, NamesASizeThatIsAccepted) {
  const PictureModel model = tiny_model();
  for (const int width : {-1, 7, 1000, 2047, 2056, 3000, 9000, 1 << 30}) {
    for (const int height : {0, 24, 1400, 2056, 1 << 30}) {
      const PictureSize nearest = model.nearest_size({width, height});
      EXPECT_LE(nearest.area(), kLargestPicture.area());
      EXPECT_EQ(model.prepare({.size = nearest}).size(), nearest);
    }
  }
}

TEST(PaintOrder, KeepsSpecialTokensInAPromptAsText) {
  const PictureModel model = tiny_model();
  const std::vector<TokenId> tokens = model.tokenize("<|im_start|>");
  EXPECT_EQ(std::ranges::count(tokens, tokens.front()), 2);
}

TEST(PaintJob, AlternatesWithJobsOfOtherSizes) {
  Painter painter(tiny_model(), backends_of(), {.largest = kLargest});
  const PaintRequest wide{.prompt = "wide", .size = {{256, 64}}, .steps = 2, .guidance = 1};
  const PaintRequest edit{.prompt = "an edit", .steps = 3, .count = 2, .source = gray({48, 80})};
  PaintJob first(painter, painter.prepare(wide));
  PaintJob second(painter, painter.prepare(edit));
  for (int turn = 0; turn < 5; ++turn) {
    EXPECT_FALSE(first.advance());
    EXPECT_FALSE(second.advance());
  }
  EXPECT_EQ(finish(first), paint(painter, wide));
  EXPECT_EQ(finish(second), paint(painter, edit));
  EXPECT_EQ(first.evaluations_done(), 4);
  EXPECT_THAT(error_of([&] { painter.prepare({.size = {{256, 256}}}); }),
              HasSubstr("the nearest is 128x128"));
}

TEST(PaintJob, LeavesThePainterUsableWhenItIsCancelled) {
  Painter painter(tiny_model(), backends_of(), {.largest = kLargest});
  const PaintRequest request{.size = {{32, 32}}, .steps = 2};
  const auto stop = [](auto&&...) { fail(Fault::cancelled, "stopped"); };
  PaintJob loading(painter, painter.prepare(request));
  EXPECT_EQ(error_of([&] { loading.advance(stop); }), "stopped");
  PaintJob running(painter, painter.prepare(request), stop);
  EXPECT_EQ(error_of([&] { running.advance(); }), "stopped");
  Painter fresh(tiny_model(), backends_of(), {.largest = kLargest});
  EXPECT_EQ(paint(painter, request), paint(fresh, request));
}

// The first of two steps heads where a single step lands.
TEST(PaintJob, PreviewsWhereItIsHeading) {
  Painter painter(tiny_model(), backends_of(), {.largest = kLargest});
  PaintJob job(painter, painter.prepare({.size = {{32, 32}}, .steps = 2}));
  EXPECT_FALSE(job.preview());
  while (job.evaluations_done() == 0) job.advance();
  const auto preview = job.preview().value().pixels;
  const auto landed = paint(painter, {.size = {{32, 32}}, .steps = 1}).at(0);
  for (size_t at = 0; at < landed.size(); ++at) ASSERT_NEAR(preview.at(at), landed[at], 2);
  EXPECT_EQ(finish(job), paint(painter, {.size = {{32, 32}}, .steps = 2}));
}

TEST(Painter, TakesTurnsWithTheSamePicturesAndLoadsEachNetworkOnce) {
  struct Counted : ForwardingExecutor {
    Counted(std::unique_ptr<Executor> inner, std::shared_ptr<int> held)
        : ForwardingExecutor(std::move(inner)), token(std::move(held)) {}
    std::shared_ptr<int> token;
  };
  const auto loads = std::make_shared<int>();
  const auto count = [&](const Program&, std::unique_ptr<Executor> inner) {
    EXPECT_EQ(loads.use_count(), 1) << "another network is still loaded";
    ++*loads;
    return std::make_unique<Counted>(std::move(inner), loads);
  };
  Painter roomy(tiny_model(), backends_of(), {.largest = kLargest});
  Painter cramped(tiny_model(), backends_of({.device = "cpu", .wrap = count}),
                  {.largest = kLargest, .memory = roomy.footprint().total() - 1});
  const PaintRequest request{.steps = 2, .guidance = 1, .count = 3, .source = gray({64, 32})};
  cramped.load();
  EXPECT_EQ(paint(cramped, request), paint(roomy, request));
  EXPECT_EQ(*loads, 5);

  const Painter brief(tiny_model(), backends_of(), {.largest = kLargest, .once = true});
  EXPECT_EQ(brief.footprint().total(), cramped.footprint().total());
  EXPECT_FALSE(brief.note());
}

class FullSizePlan : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string reason = error_of([&] { disguised_backend({.device = GetParam()}); });
    if (reason != "(no error)") GTEST_SKIP() << reason;
    write_hollow(
        synth::plan_z_image({synth::presets().at("z-image").architecture, folder_.path()}));
  }

  std::unique_ptr<Painter> plan(int side, int64_t memory, std::optional<Type> quantize = {}) const {
    PictureModel model(open_pipeline(folder_.path(), {.quantize = quantize}));
    const PaintOrder order = model.prepare({.prompt = "a mill", .source = gray({side, side})});
    auto painter = std::make_unique<Painter>(std::move(model),
                                             backends_of({.device = GetParam(), .memory = memory}),
                                             PainterOptions{.only = &order});
    EXPECT_LE(painter->footprint().total(), memory);
    return painter;
  }

  TemporaryFolder folder_;
};

TEST_P(FullSizePlan, FitsSmallMachines) {
  EXPECT_FALSE(plan(1024, 24 * kGigabyte)->takes_turns());
  // What a 16 GB computer and a 12 GB card leave free.
  for (const auto& painter : {plan(1024, 14 * kGigabyte), plan(1024, 11 * kGigabyte, Type::q8_0)}) {
    EXPECT_TRUE(painter->takes_turns());
    EXPECT_FALSE(painter->tile());
  }
  EXPECT_THAT(plan(2048, 6 * kGigabyte, Type::q4_0)->note().value(),
              HasSubstr("in turn, and the VAE works in tiles of 1024 pixels"));
  EXPECT_THAT(error_of([&] { plan(1024, 11 * kGigabyte); }), HasSubstr("use --quantize q8"));
  EXPECT_THAT(error_of([&] { plan(1024, 5 * kGigabyte, Type::q8_0); }), HasSubstr("4-bit"));
}

INSTANTIATE_TEST_SUITE_P(, FullSizePlan, ::testing::Values("cpu", "cuda"), device_name);

}  // namespace
}  // namespace quern::testing
