#include "engine/media_encoder.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/error.h"
#include "engine/memory_plan.h"
#include "media/mel.h"

namespace quern {
namespace {

// A tower ends in a product, where a bad input spoils a whole row and a bad weight a whole column.
bool looks_finite(std::span<const float> rows, size_t width) {
  const auto finite = [](float value) { return std::isfinite(value); };
  for (size_t first = width; first < rows.size(); first += width) {
    if (!finite(rows[first])) return false;
  }
  return std::ranges::all_of(rows.first(width), finite);
}

// As AudioTower::Input::mel_lines describes. `lines` starts as zeros.
void copy_mel_lines(std::span<const float> mel, std::span<float> lines) {
  const int64_t frames = std::ssize(mel) / kMelBins;
  for (int64_t line = 0; 2 * line < frames; ++line) {
    for (int tap = 0; tap < AudioTower::kLineFrames; ++tap) {
      const int64_t frame = 2 * line - 1 + tap;
      if (frame < 0 || frame == frames) continue;
      std::copy_n(&mel[frame * kMelBins], kMelBins,
                  &lines[(line * AudioTower::kLineFrames + tap) * kMelBins]);
    }
  }
}

}  // namespace

MediaEncoder::MediaEncoder(const Towers& towers, const Backend& backend,
                           std::optional<int64_t> memory)
    : towers_(towers) {
  if (const auto& tower = towers.vision) {
    vision_.emplace(tower->graph, backend,
                    EncoderWorkload{.name = "the vision tower",
                                    .longest = tower->largest_budget() * tower->token_patches(),
                                    .tokens_per_result = tower->token_patches(),
                                    .memory = memory,
                                    .deterministic = true});
  }
  if (const auto& tower = towers.audio) {
    audio_.emplace(tower->graph, backend,
                   EncoderWorkload{.name = "the audio tower",
                                   .longest = clip_tokens(kLongestClip, *tower),
                                   .memory = memory,
                                   .deterministic = true});
  }
}

Footprint MediaEncoder::footprint() const {
  return (vision_ ? vision_->footprint() : Footprint{}) +
         (audio_ ? audio_->footprint() : Footprint{});
}

void MediaEncoder::load(const Progress& progress) {
  if (vision_) vision_->load(progress);
  if (audio_) audio_->load(progress);
}

void MediaEncoder::encode(const Placements& media, const Progress& progress) {
  for (int64_t done = 0; const Placement& placed : media) {
    encode(*placed.excerpt, progress);
    if (progress) progress("reading media", ++done, std::ssize(media));
  }
}

void MediaEncoder::encode(Excerpt& excerpt, const Progress& progress) {
  if (!excerpt.soft_tokens.empty()) return;
  Encoder& tower = tower_for(excerpt);
  tower.load(progress);
  arrange(excerpt);
  std::vector<float> rows = tower.run(sequence_);
  if (!looks_finite(rows, tower.width())) {
    fail(Fault::bad_input,
         "the soft tokens of {} are not finite: the tower's weights may be damaged; if not, "
         "`quern verify` names the kernel at fault",
         excerpt.name);
  }
  excerpt.soft_tokens = std::move(rows);
}

Encoder& MediaEncoder::tower_for(const Excerpt& excerpt) {
  std::optional<Encoder>& tower = excerpt.is_picture() ? vision_ : audio_;
  if (tower) return *tower;
  fail(Fault::unsupported, "the model is loaded without a tower that could take {}", excerpt.name);
}

const Batch& MediaEncoder::step_for(const Excerpt& excerpt) {
  Encoder& tower = tower_for(excerpt);
  arrange(excerpt);
  return tower.pack({&sequence_, 1});
}

void MediaEncoder::arrange(const Excerpt& excerpt) {
  sequence_.coordinates.clear();
  sequence_.results.clear();
  if (excerpt.is_picture()) {
    arrange_patches(std::get<Picture>(excerpt.content));
  } else {
    arrange_sound(std::get<Samples>(excerpt.content), excerpt.tokens);
  }
  sequence_.tokens.assign(sequence_.supplied.front().count, 0);
}

void MediaEncoder::arrange_patches(const Picture& picture) {
  const VisionTower& tower = *towers_.vision;
  const int side = tower.token_side;
  const bool pools = tower.graph.values[tower.graph.output].rows == Rows::wanted;
  std::vector<Coordinates>& places = sequence_.coordinates;
  for (int top = 0; top < picture.size.height / tower.patch_side; top += side) {
    for (int left = 0; left < picture.size.width / tower.patch_side; left += side) {
      const int first = static_cast<int>(places.size());
      for (int patch = 0; patch < tower.token_patches(); ++patch) {
        places.push_back({left + patch % side, top + patch / side});
      }
      if (pools) sequence_.results.push_back({first, first + tower.token_patches() - 1});
    }
  }
  patches_.resize(picture.pixels.size());
  const int64_t line_bytes = int64_t{tower.patch_side} * Picture::kChannels;
  uint8_t* out = patches_.data();
  for (const Coordinates& place : places) {
    for (int line = 0; line < tower.patch_side; ++line) {
      const uint8_t* row = picture.row(int64_t{place[1]} * tower.patch_side + line);
      out = std::copy_n(row + place[0] * line_bytes, line_bytes, out);
    }
  }
  sequence_.supplied = {{.count = static_cast<int>(places.size()), .rows = patches_.data()}};
}

void MediaEncoder::arrange_sound(const Samples& samples, int tokens) {
  const AudioTower& tower = *towers_.audio;
  sound_.assign(static_cast<size_t>(tokens) * tower.width, 0);
  if (tower.input == AudioTower::Input::samples) {
    std::ranges::copy(samples, sound_.begin());
  } else {
    copy_mel_lines(log_mel(samples), sound_);
  }
  sequence_.supplied = {{.count = tokens, .rows = sound_.data()}};
}

}  // namespace quern
