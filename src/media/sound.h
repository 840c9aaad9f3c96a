#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "media/source.h"

namespace quern {

/// All sound is decoded to one channel, the mean of the file's, at this many samples a second.
constexpr int kSampleRate = 16'000;

/// Decodes a recording, or a video's sound track, a little at a time.
class SoundReader {
 public:
  virtual ~SoundReader() = default;

  /// Fills `samples`, or as many as are left, and returns how many.
  virtual size_t read(std::span<float> samples) = 0;
};

std::unique_ptr<SoundReader> open_sound(const MediaSource& source);

}  // namespace quern
