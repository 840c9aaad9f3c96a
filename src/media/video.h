#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "media/picture.h"

namespace quern {

/// Gemma 4 takes {32}, and EmbeddingGemma 2 {32, 1}. A video with fewer frames gives them all.
struct FrameSampling {
  int most = 32;
  std::optional<double> per_second;  // without it, `most` frames are spread over the video
};

struct Frame {
  Picture picture;
  double seconds = 0;  // from the video's first frame
};

/// The frames that transformers picks from `count` of them, shown at `rate` a second.
std::vector<int64_t> choose_frames(int64_t count, double rate, const FrameSampling& sampling);

/// Whether the source holds video: an MP4 or WebM file may have only sound.
bool has_video(const MediaSource& source);

/// Hands over the sampled frames in order, one at a time, since they are large until resized.
void decode_video(const MediaSource& source, const FrameSampling& sampling,
                  const std::function<void(Frame)>& take);

}  // namespace quern
