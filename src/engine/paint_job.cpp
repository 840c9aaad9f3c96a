#include "engine/paint_job.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/tiles.h"

namespace quern {
namespace {

constexpr int kSide = ZImage::kPatchSide;

// Supplies the rows from `rows` to the next multiple, if there are any.
void supply_pads(Sequence& sequence, int rows, const std::vector<float>& pads, int port) {
  if (ZImage::padded(rows) == rows) return;
  sequence.supplied.push_back(
      {.first_row = rows, .count = ZImage::padded(rows) - rows, .rows = pads.data(), .port = port});
}

void append_caption_coordinates(Sequence& sequence, int rows) {
  for (int row = 0; row < rows; ++row) sequence.coordinates.push_back({1 + row, 0, 0});
}

// The pad rows lie at the origin.
void append_image_coordinates(Sequence& sequence, Raster patches, int caption_rows) {
  for (int y = 0; y < patches.height; ++y) {
    for (int x = 0; x < patches.width; ++x) {
      sequence.coordinates.push_back({caption_rows + 1, y, x});
    }
  }
  sequence.coordinates.resize(ZImage::padded(patches.pixels()));
}

// A latent pixel goes by its top left pixel, as in diffusers.
Latent latent_mask(const Picture& mask, int channels, Raster raster) {
  const int reduction = mask.size.width / raster.width;
  Latent latent{channels, raster};
  for (int channel = 0; channel < channels; ++channel) {
    for (int y = 0; y < raster.height; ++y) {
      for (int x = 0; x < raster.width; ++x) {
        const uint8_t* rgb = mask.row(y * reduction) + x * reduction * Picture::kChannels;
        const bool white = 299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] >= 127'500;
        latent.values.push_back(white ? 1 : 0);
      }
    }
  }
  return latent;
}

double norm_of(std::span<const float> values) {
  return std::sqrt(std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                                         [](double value) { return value * value; }));
}

// Moves `direction` away from `unwanted`.
void guide(std::span<float> direction, std::span<const float> unwanted,
           const PaintRequest& request) {
  const double longest = request.guidance_limit ? *request.guidance_limit * norm_of(direction) : 0;
  for (size_t at = 0; at < direction.size(); ++at) {
    direction[at] += *request.guidance * (direction[at] - unwanted[at]);
  }
  if (!request.guidance_limit) return;
  if (const double length = norm_of(direction); length > longest) {
    for (float& value : direction) value *= static_cast<float>(longest / length);
  }
}

void require_finite(std::span<const float> values, PaintStage stage) {
  if (all_finite(values)) return;
  fail(Fault::bad_input,
       "{} gave a NaN or an infinity, so there is no picture: its weights are damaged, or a LoRA "
       "or the noise is too strong",
       network_name(stage));
}

}  // namespace

PaintJob::PaintJob(Painter& painter, PaintOrder order, StepWatcher watcher)
    : painter_(painter),
      networks_(painter.model().networks()),
      order_(std::move(order)),
      watcher_(std::move(watcher)),
      raster_(painter.model().latent_raster(order_.size())),
      time_(ZImage::kTimeFeatures) {
  const int64_t patches = raster_.pixels() / (kSide * kSide);
  latent_.resize(static_cast<size_t>(ZImage::padded(patches)) * networks_.patch_width());
  list_tasks();
}

// Each network's work is kept together where a change of network means loading it.
void PaintJob::list_tasks() {
  const int count = order_.request.count;
  if (order_.request.source) tasks_.push_back({PaintStage::encode});
  for (const PaintStage stage : {PaintStage::text, PaintStage::caption}) {
    tasks_.push_back({stage});
    if (!order_.negative_tokens.empty()) tasks_.push_back({stage, true});
  }
  for (int picture = 0; picture < count; ++picture) {
    for (int step = 0; step < order_.steps(); ++step) {
      tasks_.push_back({PaintStage::evaluate, false, picture, step});
      if (order_.guides(step)) tasks_.push_back({PaintStage::evaluate, true, picture, step});
    }
    tasks_.push_back({.stage = PaintStage::decode, .picture = picture});
  }
  if (painter_.takes_turns()) std::ranges::stable_sort(tasks_, {}, &Task::stage);
}

int PaintJob::evaluations() const {
  return static_cast<int>(std::ranges::count(tasks_, PaintStage::evaluate, &Task::stage));
}

std::optional<Painting> PaintJob::advance(const Progress& progress) {
  const Task& task = tasks_.at(next_++);
  progress_ = progress;
  const Stopwatch stopwatch;
  const double loading_before = times_.loading;
  const auto seconds = [&] { return stopwatch.seconds() - (times_.loading - loading_before); };
  std::optional<Painting> painting;
  switch (task.stage) {
    case PaintStage::encode:
      encode_source();
      times_.encoding = seconds();
      break;
    case PaintStage::text:
    case PaintStage::caption:
      task.stage == PaintStage::text ? read_prompt(task.negative) : refine_caption(task.negative);
      times_.prompts += seconds();
      break;
    case PaintStage::evaluate:
      evaluate(task);
      times_.evaluations.push_back(seconds());
      break;
    case PaintStage::decode:
      painting = decode(task.picture);
      times_.decodes.push_back(seconds());
      break;
  }
  return painting;
}

// Takes the posterior's mean, so that a seed decides nothing but the noise.
void PaintJob::encode_source() {
  const Vae& vae = painter_.model().vae();
  const std::vector<float> moments = run_vae(PaintStage::encode, to_colors(*order_.request.source));
  Latent source = from_patches(moments, 2 * vae.channels, raster_, 1);
  source.channels = vae.channels;
  source.values.resize(source.values.size() / 2);
  for (float& value : source.values) value = (value - vae.shift) * vae.scale;
  source_ = to_patches(source, kSide);
  if (const auto& mask = order_.request.mask) {
    mask_ = to_patches(latent_mask(*mask, vae.channels, raster_), kSide);
  }
}

void PaintJob::read_prompt(bool negative) {
  branch(negative).caption = run(PaintStage::text, {.tokens = tokens_of(negative)});
}

void PaintJob::refine_caption(bool negative) {
  using Ports = ZImage::CaptionPorts;
  std::vector<float>& caption = branch(negative).caption;
  const int tokens = static_cast<int>(tokens_of(negative).size());
  Sequence sequence{.tokens = std::vector<int32_t>(ZImage::padded(tokens))};
  sequence.supplied.push_back({.count = tokens, .rows = caption.data(), .port = Ports::kFeatures});
  supply_pads(sequence, tokens, networks_.caption_pads, Ports::kPads);
  append_caption_coordinates(sequence, sequence.length());
  caption = run(PaintStage::caption, sequence);
  branch(negative).sequence = evaluation_of(caption, sequence.length());
}

Sequence PaintJob::evaluation_of(const std::vector<float>& caption, int caption_rows) const {
  using Ports = ZImage::EvaluationPorts;
  const Raster grid{raster_.height / kSide, raster_.width / kSide};
  const int patches = static_cast<int>(grid.pixels());
  const int image_rows = ZImage::padded(patches);
  Sequence sequence{
      .tokens = std::vector<int32_t>(image_rows + caption_rows),
      .supplied = {
          {.count = image_rows, .rows = latent_.data(), .block = true, .port = Ports::kPatches},
          {.count = 1, .rows = time_.data(), .port = Ports::kTime}}};
  supply_pads(sequence, patches, networks_.image_pads, Ports::kPads);
  sequence.supplied.push_back({.first_row = image_rows,
                               .count = caption_rows,
                               .rows = caption.data(),
                               .port = Ports::kCaption});
  append_image_coordinates(sequence, grid, caption_rows);
  append_caption_coordinates(sequence, caption_rows);
  return sequence;
}

void PaintJob::evaluate(const Task& task) {
  if (task.step == 0 && !task.negative) start_picture(task.picture);
  networks_.write_time(order_.noise_levels[task.step], time_);
  Branch& evaluated = branch(task.negative);
  evaluated.direction = run(PaintStage::evaluate, evaluated.sequence);
  evaluated.direction.resize(noise_.size());
  if (task.negative) guide(positive_.direction, negative_.direction, order_.request);
  if (task.negative || !order_.guides(task.step)) take_step(task.step);
}

void PaintJob::start_picture(int picture) {
  const PaintRequest& request = order_.request;
  noise_ = request.noise
               ? to_patches(*request.noise, kSide)
               : to_patches(gaussian_noise(networks_.channels, raster_, seed_of(picture)), kSide);
  for (size_t at = 0; at < noise_.size(); ++at) {
    latent_[at] = source_.empty() ? noise_[at] : noisy_source(at, order_.noise_levels.front());
  }
}

void PaintJob::take_step(int step) {
  noise_level_ = order_.noise_levels[step + 1];
  const float stride = order_.noise_levels[step] - noise_level_;
  direction_ = std::move(positive_.direction);
  for (size_t at = 0; at < direction_.size(); ++at) latent_[at] += stride * direction_[at];
  require_finite(latent_, PaintStage::evaluate);
  for (size_t at = 0; at < mask_.size(); ++at) {
    if (mask_[at] == 0) latent_[at] = noisy_source(at, noise_level_);
  }
  if (step == order_.steps() - 1) {
    denoised_.push_back(from_patches(latent_, networks_.channels, raster_, kSide));
  }
}

Painting PaintJob::decode(int picture) {
  Painting painting{picture_of(denoised_.front()), std::move(denoised_.front()), seed_of(picture)};
  denoised_.pop_front();
  return painting;
}

std::optional<Picture> PaintJob::preview() {
  if (noise_level_ == 0) return {};
  std::vector<float> goal(direction_.size());
  for (size_t at = 0; at < goal.size(); ++at) {
    const bool kept = !mask_.empty() && mask_[at] == 0;
    goal[at] = kept ? source_[at] : latent_[at] + noise_level_ * direction_[at];
  }
  return picture_of(from_patches(goal, networks_.channels, raster_, kSide));
}

Picture PaintJob::picture_of(const Latent& latent) {
  const Vae& vae = painter_.model().vae();
  std::vector<float> pixels = to_patches(latent, 1);
  for (float& value : pixels) value = value / vae.scale + vae.shift;
  return from_colors(run_vae(PaintStage::decode, pixels), order_.size());
}

std::vector<float> PaintJob::run_vae(PaintStage stage, const std::vector<float>& pixels) {
  const auto whole = [&](std::span<const float> input, Raster latent) {
    const auto rows = static_cast<int>(latent.pixels());
    const Sequence sequence{.tokens = std::vector<int32_t>(rows),
                            .supplied = {{.count = rows, .rows = input.data()}}};
    return run(stage, sequence, latent);
  };
  if (!painter_.cuts_into_tiles(raster_)) return whole(pixels, raster_);
  const Vae& vae = painter_.model().vae();
  const Layer colors{vae.reduction(), Picture::kChannels};
  const int side = *painter_.tile();
  return stage == PaintStage::decode
             ? work_in_tiles(pixels, raster_, {1, vae.channels}, colors, side, whole)
             : work_in_tiles(pixels, raster_, colors, {1, 2 * vae.channels}, side, whole);
}

std::vector<float> PaintJob::run(PaintStage stage, const Sequence& sequence, Raster latent) {
  const Stopwatch loading;
  Encoder& network = painter_.network(stage, latent, progress_);
  times_.loading += loading.seconds();
  if (watcher_) watcher_(stage, network, sequence);
  std::vector<float> rows = network.run(sequence);
  require_finite(rows, stage);
  return rows;
}

}  // namespace quern
