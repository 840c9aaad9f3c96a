#pragma once

#include <vector>

#include "media/sound.h"

namespace quern::testing {

/// A whole recording at once, which the product never needs.
inline std::vector<float> decode_sound(const MediaSource& source) {
  const std::unique_ptr<SoundReader> reader = open_sound(source);
  std::vector<float> samples;
  std::vector<float> block(kSampleRate);
  while (const size_t count = reader->read(block)) {
    samples.insert(samples.end(), block.data(), block.data() + count);
  }
  return samples;
}

}  // namespace quern::testing
