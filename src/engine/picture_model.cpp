#include "engine/picture_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "media/resize.h"

namespace quern {
namespace {

constexpr int kTurboSteps = 8;
constexpr int kBaseSteps = 28;
constexpr float kBaseGuidance = 4;
constexpr float kSourceStrength = 0.6F;
// The reference cuts captions here, so the model has seen no longer ones.
constexpr int kTrainedCaption = 512;
// No vocabulary has tokens this long on average, so a longer prompt need not be tokenized.
constexpr size_t kMostBytesPerToken = 256;

template <typename Number>
void require_range(const char* name, std::optional<Number> value, Number least, Number most) {
  if (!value || (*value >= least && *value <= most)) return;
  fail(Fault::usage, "{} is {}: expected {} to {}", name, *value, least, most);
}

void check_settings(const PaintRequest& request) {
  require_range("the number of steps", request.steps, 1, kMostPaintSteps);
  require_range("the number of pictures", std::optional(request.count), 1, kMostPaintings);
  require_range("the shift", request.shift, 0.01F, 100.0F);
  require_range("the guidance", request.guidance, 0.0F, 100.0F);
  require_range("the guidance limit", request.guidance_limit, 0.01F, 100.0F);
  require_range("the end of guidance", request.guidance_until, 0.0F, 1.0F);
  require_range("the strength", request.strength, 0.01F, 1.0F);
  if (!request.source && (request.mask || request.strength)) {
    fail(Fault::usage, "a {} needs a picture to start from", request.mask ? "mask" : "strength");
  }
  if (request.noise && request.count > 1) {
    fail(Fault::usage, "the same noise would give the same picture {} times: ask for one",
         request.count);
  }
}

void check_noise(const Latent& noise, int channels, Raster raster, PictureSize size) {
  if (noise.channels != channels || noise.raster != raster ||
      std::ssize(noise.values) != channels * raster.pixels()) {
    fail(Fault::bad_input, "the noise is [{}, {}, {}], but a picture of {} needs [{}, {}, {}]",
         noise.channels, noise.raster.height, noise.raster.width, to_string(size), channels,
         raster.height, raster.width);
  }
  if (!all_finite(noise.values)) fail(Fault::bad_input, "the noise holds a NaN or an infinity");
}

std::vector<float> noise_levels_of(const PaintRequest& request) {
  const int steps = *request.steps;
  const double shift = *request.shift;
  // The slack makes up for the rounding of the strength: 10 steps at 0.6 are 6.
  constexpr double kSlack = 1e-4;
  const auto first = static_cast<int>(steps * (1.0 - request.strength.value_or(1)) + kSlack);
  std::vector<float> levels;
  for (int step = first; step <= steps; ++step) {
    const double left = 1 - static_cast<double>(step) / steps;
    levels.push_back(static_cast<float>(shift * left / (1 + (shift - 1) * left)));
  }
  return levels;
}

}  // namespace

PictureModel::PictureModel(Pipeline files)
    : files_(std::move(files)),
      networks_(trace_z_image(files_)),
      vae_(files_.vae.config),
      tokenizer_(load_tokenizer(open_text_assets(files_.tokenizer).vocabulary)) {
  if (vae_.channels != networks_.channels) {
    fail(Fault::bad_input, "{} has latents of {} channels, but the transformer's have {}",
         files_.vae.path.string(), vae_.channels, networks_.channels);
  }
  if (!tokenizer_) fail(Fault::bad_input, "{} has no vocabulary", files_.tokenizer.string());
}

std::vector<TokenId> PictureModel::tokenize(std::string_view prompt) const {
  // Qwen3's chat template for one turn, with thinking left on.
  const std::array<TextPiece, 3> pieces{{{"<|im_start|>user\n", true},
                                         {std::string(prompt), false},
                                         {"<|im_end|>\n<|im_start|>assistant\n", true}}};
  std::vector<TokenId> tokens = tokenizer_->encode(pieces);
  const auto is_foreign = [&](TokenId token) { return token >= networks_.vocabulary; };
  if (const auto foreign = std::ranges::find_if(tokens, is_foreign); foreign != tokens.end()) {
    fail(Fault::bad_input, "{} gives token {}, but the text encoder knows only {}",
         files_.tokenizer.string(), *foreign, networks_.vocabulary);
  }
  return tokens;
}

std::string PictureModel::prompt_of(int tokens) const {
  constexpr std::string_view kFiller = "A water mill by a stream at dawn, with mist in the trees. ";
  if (tokens > networks_.longest_caption) {
    fail(Fault::context_overflow, "--prompt is {}, but the model takes {} tokens", tokens,
         networks_.longest_caption);
  }
  std::string prompt;
  while (std::ssize(tokenize(prompt)) <= tokens) prompt += kFiller;
  while (!prompt.empty() && std::ssize(tokenize(prompt)) > tokens) prompt.pop_back();
  return prompt;
}

Raster PictureModel::latent_raster(PictureSize size) const {
  return {size.height / vae_.reduction(), size.width / vae_.reduction()};
}

PictureSize PictureModel::nearest_size(PictureSize size, PictureSize largest) const {
  const int unit = ZImage::kPatchSide * vae_.reduction();
  const double width = std::max(size.width, 1);
  const double height = std::max(size.height, 1);
  const double shrink =
      std::min({1.0, std::sqrt(static_cast<double>(largest.area()) / (width * height)),
                unit * networks_.longest_side / std::max(width, height)});
  const auto rounded = [&](double side) {
    return unit * std::max(static_cast<int>(std::lround(side * shrink / unit)), 1);
  };
  PictureSize nearest{rounded(width), rounded(height)};
  while (nearest.area() > std::max<int64_t>(largest.area(), unit * unit)) {
    (nearest.width > nearest.height ? nearest.width : nearest.height) -= unit;
  }
  return nearest;
}

PaintOrder PictureModel::prepare(PaintRequest request, PictureSize largest) const {
  check_settings(request);
  PaintOrder order{.request = std::move(request)};
  settle_size(order, largest);
  settle_sampling(order);
  order.noise_levels = noise_levels_of(order.request);
  order.tokens = caption_of("the prompt", order.request.prompt, order);
  if (*order.request.guidance > 0) {
    order.negative_tokens = caption_of("the negative prompt", order.request.negative_prompt, order);
  }
  return order;
}

void PictureModel::settle_size(PaintOrder& order, PictureSize largest) const {
  PaintRequest& request = order.request;
  if (!request.size && request.noise) {
    const Raster raster = request.noise->raster;
    request.size = {raster.width * vae_.reduction(), raster.height * vae_.reduction()};
  }
  const PictureSize size = request.size.value_or(
      nearest_size(request.source ? request.source->size : kUsualPicture, largest));
  if (const PictureSize nearest = nearest_size(size, largest); nearest != size) {
    const int unit = ZImage::kPatchSide * vae_.reduction();
    fail(Fault::usage,
         "the size {} is impossible: sides are multiples of {} up to {}, and the area is at most "
         "that of {}; the nearest is {}",
         to_string(size), unit, unit * networks_.longest_side, to_string(largest),
         to_string(nearest));
  }
  request.size = size;
  if (request.noise) check_noise(*request.noise, vae_.channels, latent_raster(size), size);
  if (request.source && request.source->size != size) {
    order.notes.push_back(fmt::format("the source is resized from {} to {}",
                                      to_string(request.source->size), to_string(size)));
    request.source = resize(*request.source, size);
  }
  if (request.mask && request.mask->size != size) request.mask = resize(*request.mask, size);
}

void PictureModel::settle_sampling(PaintOrder& order) const {
  PaintRequest& request = order.request;
  if (files_.variant == PipelineVariant::unknown && !request.steps && !request.guidance) {
    order.notes.push_back(fmt::format(
        "the files do not say whether this is Turbo, which is assumed; the base model needs {} "
        "steps and a guidance of {}",
        kBaseSteps, kBaseGuidance));
  }
  const bool base = files_.variant == PipelineVariant::base;
  request.steps = request.steps.value_or(base ? kBaseSteps : kTurboSteps);
  request.guidance = request.guidance.value_or(base ? kBaseGuidance : 0);
  if (!request.shift) request.shift = default_shift(order.size());
  if (request.source && !request.strength) request.strength = request.mask ? 1 : kSourceStrength;
  const bool shapes_guidance =
      !request.negative_prompt.empty() || request.guidance_limit || request.guidance_until;
  if (*request.guidance == 0 && shapes_guidance) {
    fail(Fault::usage, "{} has no effect while the guidance is 0: raise it, or leave that out",
         request.negative_prompt.empty() ? "a bound on guidance" : "a negative prompt");
  }
}

float PictureModel::default_shift(PictureSize size) const {
  const Config& config = files_.scheduler;
  double shift = config.number("shift");
  if (config.flag("use_dynamic_shifting", false)) {
    const double patches = static_cast<double>(latent_raster(size).pixels()) /
                           (ZImage::kPatchSide * ZImage::kPatchSide);
    const int fewest = config.count("base_image_seq_len", 256);
    const int most = config.count("max_image_seq_len", 4096);
    shift = std::exp(std::lerp(config.number("base_shift", 0.5), config.number("max_shift", 1.15),
                               (patches - fewest) / (most - fewest)));
  }
  if (std::isnan(shift) || shift <= 0 || shift > 1e6) {
    fail(Fault::bad_input, "{} gives a shift of {}: expected a positive number", config.source(),
         shift);
  }
  return static_cast<float>(shift);
}

std::vector<TokenId> PictureModel::caption_of(std::string_view name, std::string_view prompt,
                                              PaintOrder& order) const {
  const int longest = networks_.longest_caption;
  if (prompt.size() > longest * kMostBytesPerToken) {
    fail(Fault::context_overflow, "{} has {} bytes, but the model takes {} tokens: shorten it",
         name, prompt.size(), longest);
  }
  std::vector<TokenId> tokens = tokenize(prompt);
  if (std::ssize(tokens) > longest) {
    fail(Fault::context_overflow,
         "{} has {} tokens with its template, but the model takes {}: shorten it", name,
         tokens.size(), longest);
  }
  if (tokens.size() > kTrainedCaption) {
    order.notes.push_back(
        fmt::format("{} has {} tokens; all are used, though the reference would cut it at {}", name,
                    tokens.size(), kTrainedCaption));
  }
  return tokens;
}

}  // namespace quern
