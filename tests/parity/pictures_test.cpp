// The tiny Z-Image pipeline against diffusers, on every device; and that its answers can fail.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "engine/paint_job.h"
#include "parity/changes.h"
#include "parity/oracle.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

constexpr double kReferencePsnr = 50;
constexpr double kTunedPsnr = 30;

// As in tests/oracle/tiny_z_image.py.
const std::string kFolder = "tests/fixtures/pictures/z-image";
const std::string kAnswers = kFolder + ".answers";
constexpr const char* kPrompt =
    "a water mill at dawn, with mist on the river and a heron in the reeds";
constexpr PictureSize kSize{128, 64};
constexpr PictureSize kPaddedSize{80, 112};
constexpr int kChannels = 16;
constexpr float kEvaluatedLevel = 0.75F;

/// One of the oracle's cases, and the places where a test may step in.
struct Trial {
  explicit Trial(const std::string& name);

  Pipeline files;
  PaintRequest request{.prompt = kPrompt, .steps = 4, .guidance = 0};
  PainterOptions options;
  std::function<void(PaintOrder&)> change_order = [](PaintOrder&) {};
  std::function<void(Op&)> change_op = [](Op&) {};  // of an evaluation
  StepWatcher watcher;
};

Trial::Trial(const std::string& name) {
  PipelineOptions parts;
  if (name == "lora") parts.loras = {{kFolder + ".lora.safetensors", 0.75F}};
  files = open_pipeline(kFolder, parts);
  const PictureSize size = name == "padded" ? kPaddedSize : kSize;
  request.noise = {kChannels,
                   {size.height / 8, size.width / 8},
                   read_answer<float>(kAnswers, name == "padded" ? "padded.noise" : "noise")};
  if (name == "guided" || name == "normalized" || name == "truncated") {
    request.guidance = 4;
    request.negative_prompt = "blurred";
  }
  if (name == "normalized") request.guidance_limit = 1;
  if (name == "truncated") request.guidance_until = 0.2F;
  if (name == "image_to_image" || name == "inpainted") {
    request.source = {kSize, read_answer<uint8_t>(kAnswers, "source")};
    request.strength = 0.45F;
  }
  if (name == "inpainted") {
    request.mask = Picture{kSize};
    for (const uint8_t gray : read_answer<uint8_t>(kAnswers, "mask")) {
      request.mask->pixels.insert(request.mask->pixels.end(), Picture::kChannels, gray);
    }
  }
}

Painting paint(Trial trial, const std::string& device) {
  PictureModel model(trial.files);
  std::ranges::for_each(const_cast<ZImage&>(model.networks()).evaluation.ops, trial.change_op);
  PaintOrder order = model.prepare(trial.request);
  trial.change_order(order);
  trial.options.only = &order;
  Painter painter(std::move(model), open_painter_backends(device, {.threads = 1}), trial.options);
  PaintJob job(painter, order, trial.watcher);
  std::optional<Painting> painting;
  while (!job.finished()) painting = job.advance();
  return painting.value();
}

double psnr(const Picture& picture, const std::string& answer) {
  const auto expected = read_answer<uint8_t>(kAnswers, answer);
  EXPECT_EQ(picture.pixels.size(), expected.size());
  double squares = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    squares += std::pow(picture.pixels.at(at) - expected[at], 2);
  }
  return 10 * std::log10(255.0 * 255 * static_cast<double>(expected.size()) / squares);
}

// For the tuned backends: also at most so many times the error of diffusers in bf16.
double tuned_bound(const std::string& name) {
  const double own = read_answer<float>(kAnswers, name + ".bf16_psnr").at(0);
  return std::max(kTunedPsnr, own - 20 * std::log10(kTunedToOracleBf16));
}

// A row is a patch.
RowErrors compare_latents(const Latent& actual, const std::string& answer) {
  const Latent expected{kChannels, actual.raster, read_answer<float>(kAnswers, answer)};
  return compare_rows(to_patches(actual, 2), to_patches(expected, 2), actual.raster.pixels() / 4);
}

class TinyPipeline : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(GetParam())) GTEST_SKIP() << *reason;
  }

  static bool is_reference() { return GetParam() == "reference"; }

  static void expect_picture(const Picture& picture, const std::string& answer,
                             const std::string& name) {
    const double decibels = psnr(picture, answer);
    fmt::print("{}: {:.1f} dB\n", answer, decibels);
    EXPECT_GE(decibels, is_reference() ? kReferencePsnr : tuned_bound(name)) << answer;
  }

  static void expect_rows(const RowErrors& errors, const std::string& answer) {
    fmt::print("{}: median {:.1e}, worst {:.1e}\n", answer, errors.median, errors.worst);
    EXPECT_LE(is_reference() ? errors.worst : errors.median,
              is_reference() ? kReferenceWorstRow : kTunedMedianRow)
        << answer;
  }
};

TEST_P(TinyPipeline, GivesDiffusersPictures) {
  for (const std::string name : {"plain", "padded", "guided", "normalized", "truncated",
                                 "image_to_image", "inpainted", "lora"}) {
    const Painting painting = paint(Trial(name), GetParam());
    expect_picture(painting.picture, name + ".picture", name);
    // The LoRA is merged into bf16 weights, whose rounding diffusers does not make.
    if (name != "lora") expect_rows(compare_latents(painting.latent, name + ".latent"), name);
  }
}

TEST_P(TinyPipeline, ReadsThePromptAsTransformersDoes) {
  Trial trial("guided");
  trial.request.steps = 1;
  std::vector<std::vector<TokenId>> prompts;
  trial.watcher = [&](PaintStage stage, Encoder& network, const Sequence& sequence) {
    if (stage != PaintStage::text) return;
    prompts.push_back(sequence.tokens);
    if (prompts.size() > 1) return;
    const auto expected = read_answer<float>(kAnswers, "features");
    expect_rows(compare_rows(network.run(sequence), expected, sequence.length()), "features");
  };
  paint(trial, GetParam());
  EXPECT_EQ(prompts, (std::vector{read_answer<TokenId>(kAnswers, "ids"),
                                  read_answer<TokenId>(kAnswers, "negative.ids")}));
}

void pair_heads(Checkpoint& transformer, int head_size) {
  for (const char* name : {"to_q.weight", "to_k.weight"}) {
    edit(name, [=](Weight& weight) { weight.paired_head = head_size; })(transformer);
  }
}

// The same matrices as two heads of 64, whose norms have the first half of the stored gains.
void split_into_two_heads(Checkpoint& transformer) {
  transformer.config.set("n_heads", int64_t{2});
  transformer.config.set("axes_dims", std::vector<int64_t>{16, 24, 24});
  pair_heads(transformer, 64);
  for (const char* name : {"norm_q.weight", "norm_k.weight"}) {
    edit(name, [](Weight& weight) {
      std::vector<float> gains = unpack(weight);
      gains.erase(gains.begin() + 32, gains.begin() + 64);
      gains.resize(64);
      weight = float_weight(weight.name, 1, gains);
    })(transformer);
  }
}

TEST_P(TinyPipeline, EvaluatesAsDiffusersDoes) {
  for (const std::string name : {"plain", "padded", "two_heads"}) {
    const std::string answer = name == "plain" ? "evaluation" : name + ".evaluation";
    Trial trial(name);
    if (name == "two_heads") split_into_two_heads(trial.files.transformer);
    trial.change_order = [](PaintOrder& order) { order.noise_levels = {kEvaluatedLevel, 0}; };
    Latent moved = paint(trial, GetParam()).latent;
    for (size_t at = 0; at < moved.values.size(); ++at) {
      moved.values[at] = (moved.values[at] - trial.request.noise->values[at]) / kEvaluatedLevel;
    }
    expect_rows(compare_latents(moved, answer), answer);
  }
}

TEST_P(TinyPipeline, EncodesAsDiffusersDoes) {
  Trial trial("image_to_image");
  trial.change_order = [](PaintOrder& order) { order.noise_levels = {0, 0}; };
  expect_rows(compare_latents(paint(trial, GetParam()).latent, "encoded"), "encoded");
}

TEST_P(TinyPipeline, BlendsTilesAsDiffusersDoes) {
  Trial trial("padded");
  trial.options.tile = 64;
  const Picture picture = paint(trial, GetParam()).picture;
  expect_picture(picture, "tiled", "padded");
  EXPECT_LT(psnr(picture, "padded.picture"), kTunedPsnr);
}

INSTANTIATE_TEST_SUITE_P(, TinyPipeline, ::testing::ValuesIn(kDevices), device_name);

using Mistake = std::function<void(Trial&)>;

Mistake in(Checkpoint Pipeline::* part, const Change& change) {
  return [=](Trial& trial) { change(trial.files.*part); };
}

Mistake in_transformer(const Change& change) {
  return in(&Pipeline::transformer, change);
}

Mistake in_order(const std::function<void(PaintOrder&)>& change) {
  return [=](Trial& trial) { trial.change_order = change; };
}

template <typename Kind>
Mistake in_ops(void (*change)(Kind&)) {
  return [=](Trial& trial) {
    trial.change_op = [=](Op& op) {
      if (auto* kind = std::get_if<Kind>(&op)) change(*kind);
    };
  };
}

// A job keeps one sequence for all its evaluations, so each change must bear repeating.
Mistake in_sequences(const std::function<void(Sequence&)>& change) {
  return [=](Trial& trial) {
    trial.watcher = [=](PaintStage stage, Encoder&, const Sequence& sequence) {
      if (stage == PaintStage::evaluate) change(const_cast<Sequence&>(sequence));
    };
  };
}

// In the padded case: 35 patches in 64 rows, and then the caption in 96.
constexpr int kPatches = 35;
constexpr int kImageRows = 64;

int prompt_tokens() {
  return static_cast<int>(read_answer<TokenId>(kAnswers, "ids").size());
}

void put_channels_first(Weight& weight) {
  const std::vector<float> stored = unpack(weight);
  std::vector<float> moved(stored.size());
  for (size_t at = 0; at < stored.size(); ++at) {
    const size_t column = at % weight.columns;
    moved[at] = stored[at - column + column % kChannels * 4 + column / kChannels];
  }
  weight = float_weight(weight.name, weight.rows, moved);
}

struct Breakage {
  std::string name;
  std::string feature;
  Mistake mistake;
};

const std::vector<Breakage> kBreakages{
    {"padded", "image pad token", in_transformer(fill("x_pad_token", 0))},
    {"plain", "caption pad token", in_transformer(fill("cap_pad_token", 0))},
    {"padded", "image position after the unpadded caption", in_sequences([](Sequence& sequence) {
       for (int row = 0; row < kPatches; ++row) sequence.coordinates[row][0] = prompt_tokens() + 1;
     })},
    {"padded", "caption pads at the origin", in_sequences([](Sequence& sequence) {
       sequence.coordinates.resize(kImageRows + prompt_tokens());
       sequence.coordinates.resize(sequence.length());
     })},
    {"padded", "image pads at the position of the image", in_sequences([](Sequence& sequence) {
       std::fill_n(&sequence.coordinates[kPatches], kImageRows - kPatches, sequence.coordinates[0]);
     })},
    {"plain", "noise refiner sees the caption rows",
     in_ops(+[](op::Attention& op) { op.window.ahead = Window::kUnbounded; })},
    {"plain", "half split rotation", in_transformer([](Checkpoint& part) { pair_heads(part, 0); })},
    {"plain", "rotation base", in_transformer(set_within({"rope_theta"}, 1e4))},
    {"plain", "widths of the axes",
     in_transformer(set_within({"axes_dims"}, std::vector<int64_t>{48, 48, 32}))},
    {"plain", "head norms", in_transformer(set_within({"qk_norm"}, false))},
    {"plain", "channel slowest in a patch",
     in_transformer(edit("all_x_embedder.2-1.weight", put_channels_first))},
    {"plain", "time scale", in_transformer(set_within({"t_scale"}, 1.0))},
    {"plain", "gates without tanh",
     in_ops(+[](op::Modulate& op) { op.modulation.form = Modulation::Form::one_plus; })},
    {"plain", "order of the factors",
     in_ops(+[](op::Modulate& op) { op.modulation.column %= 256; })},
    {"plain", "final norm", in_ops(+[](op::Affine& op) { op.epsilon.reset(); })},
    {"plain", "an earlier hidden state",
     in(&Pipeline::text_encoder, set_within({"num_hidden_layers"}, int64_t{2}))},
    {"plain", "no closing template", in_order([](PaintOrder& order) { order.tokens.resize(64); })},
    {"plain", "one evaluation more", [](Trial& trial) { trial.request.steps = 5; }},
    {"plain", "dynamic shift",
     [](Trial& trial) { trial.files.scheduler.set("use_dynamic_shifting", true); }},
    {"guided", "usual guidance formula", [](Trial& trial) { trial.request.guidance = 3; }},
    {"guided", "negative prompt", [](Trial& trial) { trial.request.negative_prompt = ""; }},
    {"normalized", "guidance limit", [](Trial& trial) { trial.request.guidance_limit.reset(); }},
    {"truncated", "end of guidance", [](Trial& trial) { trial.request.guidance_until.reset(); }},
    {"plain", "latent shift", in(&Pipeline::vae, set_within({"shift_factor"}, -0.1159 / 0.3611))},
    {"plain", "latent scale", in(&Pipeline::vae, set_within({"scaling_factor"}, 1.0))},
    {"plain", "groups", in(&Pipeline::vae, set_within({"norm_num_groups"}, int64_t{1}))},
    {"plain", "middle attention", in(&Pipeline::vae, fill("to_v.weight", 0))},
    {"image_to_image", "strength", [](Trial& trial) { trial.request.strength = 0.6F; }},
    {"inpainted", "mask", [](Trial& trial) { trial.request.mask.reset(); }},
    {"lora", "LoRA", [](Trial& trial) { trial.files = open_pipeline(kFolder); }},
};

// Each mistake must fall below even the looser bound, that of the tuned backends.
class BrokenPipeline : public ::testing::TestWithParam<Breakage> {};

TEST_P(BrokenPipeline, FailsTheFixture) {
  Trial trial(GetParam().name);
  GetParam().mistake(trial);
  const double decibels = psnr(paint(trial, "reference").picture, GetParam().name + ".picture");
  fmt::print("{:.1f} dB\n", decibels);
  EXPECT_LT(decibels, tuned_bound(GetParam().name));
}

INSTANTIATE_TEST_SUITE_P(, BrokenPipeline, ::testing::ValuesIn(kBreakages),
                         [](const auto& test) { return test_name(test.param.feature); });

}  // namespace
}  // namespace quern::testing
