#pragma once

#include <string>
#include <vector>

#include "base/subprocess.h"
#include "media/source.h"

namespace quern::codecs {

/// One run of an installed ffmpeg, which can read the source and nothing else.
class Ffmpeg {
 public:
  using Options = std::vector<std::string>;

  /// `output` chooses the tracks and their form. The source must outlive the run.
  Ffmpeg(const MediaSource& source, const Options& input, const Options& output);

  Subprocess& output() { return process_; }
  /// Waits for ffmpeg to end, and fails if it found the source damaged.
  void finish();

 private:
  const MediaSource& source_;
  Subprocess process_;
};

struct Tracks {
  bool video = false;  // cover art does not count
  bool sound = false;
};

Tracks tracks_of(const MediaSource& source);

}  // namespace quern::codecs
