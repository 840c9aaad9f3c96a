// The sound decoders.
#pragma once

#include <memory>
#include <span>

#include "media/source.h"

namespace quern::codecs {

struct SoundLayout {
  int rate = 0;
  int channels = 0;

  bool operator==(const SoundLayout&) const = default;
};

/// Gives sound as its file has it. The source must outlive the decoder.
class SoundDecoder {
 public:
  SoundDecoder() = default;
  virtual ~SoundDecoder() = default;
  SoundDecoder(const SoundDecoder&) = delete;
  SoundDecoder& operator=(const SoundDecoder&) = delete;

  virtual SoundLayout layout() const = 0;
  /// Writes some of [frames, channels] and returns the frames. It is not called again after 0,
  /// which means that the file has ended where it should.
  virtual size_t read(std::span<float> interleaved) = 0;
};

std::unique_ptr<SoundDecoder> open_with_sndfile(const MediaSource& source);
std::unique_ptr<SoundDecoder> open_with_mpg123(const MediaSource& source);
std::unique_ptr<SoundDecoder> open_with_ffmpeg(const MediaSource& source);

}  // namespace quern::codecs
