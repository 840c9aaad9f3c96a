#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "media/sound.h"

namespace quern {

/// Cuts a recording at its pauses into pieces of at most `longest` samples, which together are
/// exactly the recording. It holds little more than one piece, however long the recording is.
class PauseSplitter {
 public:
  /// `longest` is at least two seconds.
  PauseSplitter(std::unique_ptr<SoundReader> reader, int64_t longest);

  /// Empty after the last piece.
  std::vector<float> next();

 private:
  std::unique_ptr<SoundReader> reader_;
  size_t longest_;
  std::vector<float> pending_;
};

}  // namespace quern
