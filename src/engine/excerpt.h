// Pictures, video and sound, decoded and cut to the measure of a model's towers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "media/pauses.h"
#include "media/picture.h"
#include "media/video.h"
#include "models/towers.h"
#include "text/chat.h"

namespace quern {

using Samples = std::vector<float>;

/// The most samples that an audio tower is trained to hear at once.
constexpr int kLongestClip = 30 * kSampleRate;

/// What a tower takes at once: a picture or a video's frame at its final size, or a short clip.
struct Excerpt {
  std::string name;  // for messages
  std::variant<Picture, Samples> content;
  int tokens = 0;
  Markers markers;
  std::optional<int> second;  // of a frame, if the prompt is to say when it is shown
  /// [tokens, width], once a MediaEncoder has seen it. A chat's later turns use them again.
  std::vector<float> soft_tokens;

  bool is_picture() const { return std::holds_alternative<Picture>(content); }
};

/// One picture, video or recording: what one placeholder of a prompt stands for.
struct MediaItem {
  Medium medium = Medium::image;
  std::vector<std::shared_ptr<Excerpt>> excerpts;  // at least one

  TokenId placeholder() const { return excerpts.front()->markers.placeholder; }
};

/// Chooses a picture's budget: the smallest, the tower's own, or the largest that it is planned
/// for.
enum class Detail : uint8_t { low, usual, high };

struct MediaOptions {
  int most_tokens = 0;  // a recording that needs more is refused before the rest is decoded
  FrameSampling frames;
  bool timestamps = true;
  Detail detail = Detail::usual;
};

/// The tower that the medium needs, added to `senses`.
Senses with_sense_for(Medium medium, Senses senses = {});

/// Needs no weights. A recording that is too long for the tower becomes several clips.
MediaItem read_media(const MediaSource& source, Medium medium, const Towers& towers,
                     const MediaOptions& options);

// These two shrink or enlarge the picture to the tower's budget.
Excerpt picture_excerpt(std::string name, const Picture& picture, const VisionTower& tower,
                        Detail detail = Detail::usual);
Excerpt frame_excerpt(std::string name, const Frame& frame, const VisionTower& tower);
/// Of at most kLongestClip samples.
Excerpt clip_excerpt(std::string name, Samples samples, const AudioTower& tower);

/// The soft tokens that a clip of this many samples becomes.
int clip_tokens(int64_t samples, const AudioTower& tower);

// Seeded noise of exactly this many soft tokens, for measurements.
Excerpt random_picture(int tokens, const VisionTower& tower);
Excerpt random_clip(int tokens, const AudioTower& tower);

/// Cuts a recording of any length, at its pauses, into clips that a tower takes.
class ClipReader {
 public:
  /// `tower` must outlive the reader.
  ClipReader(const MediaSource& source, const AudioTower& tower);

  /// Null after the last. Fails on a recording that is too short to give a token.
  std::shared_ptr<Excerpt> next();
  /// The length of the clips so far.
  double seconds() const { return static_cast<double>(samples_) / kSampleRate; }

 private:
  std::string name_;
  const AudioTower& tower_;
  PauseSplitter splitter_;
  int64_t samples_ = 0;
};

}  // namespace quern
