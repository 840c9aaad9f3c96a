#include "engine/excerpt.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "media/mel.h"
#include "media/resize.h"

namespace quern {
namespace {

constexpr int kTokenFrames = 4;  // of mel features

template <typename Tower>
const Tower& required(const std::optional<Tower>& tower, const MediaSource& source) {
  if (tower) return *tower;
  fail(Fault::unsupported, "the model is loaded without a tower that could take {}", source.name());
}

// The picture's sides must be whole numbers of soft tokens.
Excerpt excerpt_of(std::string name, Picture picture, const Markers& markers,
                   const VisionTower& tower) {
  const auto [width, height] = picture.size;
  if (const int patches = std::max(width, height) / tower.patch_side; patches > tower.positions) {
    fail(Fault::unsupported,
         "{} has {} patches along a side but the vision tower knows {} positions: lower "
         "--image-tokens",
         name, patches, tower.positions);
  }
  const int tokens = (width / tower.token_pixels()) * (height / tower.token_pixels());
  return {std::move(name), std::move(picture), tokens, markers};
}

Picture fitted(const Picture& picture, int budget, const VisionTower& tower) {
  return resize(picture, size_for_budget(picture.size, budget, tower.token_pixels()));
}

int budget_for(Detail detail, const VisionTower& tower) {
  if (detail == Detail::low) return std::min(tower.picture_budget, kTokenBudgets.front());
  return std::max(tower.picture_budget, detail == Detail::high ? tower.detailed_budget : 0);
}

void add_frames(MediaItem& item, const MediaSource& source, const VisionTower& tower,
                const MediaOptions& options) {
  decode_video(source, options.frames, [&](const Frame& frame) {
    item.excerpts.push_back(std::make_shared<Excerpt>(frame_excerpt(source.name(), frame, tower)));
    if (!options.timestamps) item.excerpts.back()->second.reset();
  });
  if (item.excerpts.empty()) source.refuse("it has no frames");
}

void add_clips(MediaItem& item, const MediaSource& source, const AudioTower& tower,
               int most_tokens) {
  ClipReader reader(source, tower);
  int64_t tokens = 0;
  while (const std::shared_ptr<Excerpt> clip = reader.next()) {
    tokens += clip->tokens;
    if (tokens > most_tokens) {
      fail(Fault::context_overflow,
           "{} needs {} tokens for its first {:.0f} s but the context holds {}: shorten it, or use "
           "`quern transcribe`",
           source.name(), tokens, reader.seconds(), most_tokens);
    }
    item.excerpts.push_back(clip);
  }
}

}  // namespace

Senses with_sense_for(Medium medium, Senses senses) {
  (medium == Medium::audio ? senses.hearing : senses.sight) = true;
  return senses;
}

MediaItem read_media(const MediaSource& source, Medium medium, const Towers& towers,
                     const MediaOptions& options) {
  MediaItem item{medium};
  if (medium == Medium::audio) {
    add_clips(item, source, required(towers.audio, source), options.most_tokens);
    return item;
  }
  const VisionTower& tower = required(towers.vision, source);
  if (medium == Medium::video) {
    add_frames(item, source, tower, options);
  } else {
    item.excerpts = {std::make_shared<Excerpt>(
        picture_excerpt(source.name(), decode_picture(source), tower, options.detail))};
  }
  return item;
}

Excerpt picture_excerpt(std::string name, const Picture& picture, const VisionTower& tower,
                        Detail detail) {
  return excerpt_of(std::move(name), fitted(picture, budget_for(detail, tower), tower),
                    tower.picture, tower);
}

Excerpt frame_excerpt(std::string name, const Frame& frame, const VisionTower& tower) {
  Excerpt excerpt = excerpt_of(std::move(name), fitted(frame.picture, tower.frame_budget, tower),
                               tower.frame, tower);
  excerpt.second = static_cast<int>(frame.seconds);
  return excerpt;
}

Excerpt clip_excerpt(std::string name, Samples samples, const AudioTower& tower) {
  const int tokens = clip_tokens(std::ssize(samples), tower);
  return {std::move(name), std::move(samples), tokens, tower.clip};
}

int clip_tokens(int64_t samples, const AudioTower& tower) {
  return static_cast<int>(tower.input == AudioTower::Input::samples
                              ? ceil_div<int64_t>(samples, tower.width)
                              : ceil_div<int64_t>(mel_frames(samples), kTokenFrames));
}

Excerpt random_picture(int tokens, const VisionTower& tower) {
  int rows = static_cast<int>(std::sqrt(tokens));
  while (tokens % rows != 0) --rows;
  Picture picture{{tokens / rows * tower.token_pixels(), rows * tower.token_pixels()}};
  picture.pixels.resize(picture.size.area() * Picture::kChannels);
  std::ranges::generate(picture.pixels, std::minstd_rand(tokens));
  return excerpt_of("a picture of noise", std::move(picture), tower.picture, tower);
}

Excerpt random_clip(int tokens, const AudioTower& tower) {
  const int token_samples =
      tower.input == AudioTower::Input::samples ? tower.width : kTokenFrames * kMelHop;
  Samples samples(static_cast<size_t>(tokens) * token_samples);
  std::minstd_rand generator(tokens);
  std::normal_distribution<float> noise(0, 0.1F);
  std::ranges::generate(samples, [&] { return noise(generator); });
  return clip_excerpt("a clip of noise", std::move(samples), tower);
}

ClipReader::ClipReader(const MediaSource& source, const AudioTower& tower)
    : name_(source.name()), tower_(tower), splitter_(open_sound(source), kLongestClip) {}

std::shared_ptr<Excerpt> ClipReader::next() {
  Samples samples = splitter_.next();
  const bool first = samples_ == 0;
  samples_ += std::ssize(samples);
  auto clip = std::make_shared<Excerpt>(clip_excerpt(name_, std::move(samples), tower_));
  if (clip->tokens > 0) return clip;
  if (!first) return nullptr;  // what is left, if anything, is less than one step of mel frames
  fail(Fault::bad_input, "{} holds {} samples of sound, which is too short to hear", name_,
       samples_);
}

}  // namespace quern
