// ffmpeg leaves rate and channels as they are, so that all formats are mixed and resampled alike.
// It writes Sun's AU, the plainest format that states both. Everything in that is big-endian.
#include <array>
#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "media/codecs/ffmpeg.h"
#include "media/codecs/sounds.h"

namespace quern::codecs {
namespace {

uint32_t from_big_endian(const void* word) {
  return __builtin_bswap32(read_as<uint32_t>(word));
}

class FfmpegDecoder final : public SoundDecoder {
 public:
  explicit FfmpegDecoder(const MediaSource& source)
      : ffmpeg_(source, {"-xerror"},
                {"-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au"}) {
    // A magic number, the header's length, the data's length, the encoding, the rate, the channels.
    std::array<uint32_t, 6> header{};
    if (ffmpeg_.output().read(header.data(), sizeof(header)) < sizeof(header)) {
      if (!tracks_of(source).sound) fail(Fault::bad_input, "{} has no sound track", source.name());
      ffmpeg_.finish();
      source.refuse("its sound track is empty");
    }
    layout_ = {static_cast<int>(from_big_endian(&header[4])),
               static_cast<int>(from_big_endian(&header[5]))};
    std::string remark(from_big_endian(&header[1]) - sizeof(header), '\0');
    ffmpeg_.output().read(remark.data(), remark.size());
  }

  SoundLayout layout() const override { return layout_; }

  size_t read(std::span<float> interleaved) override {
    const size_t count =
        ffmpeg_.output().read(interleaved.data(), interleaved.size_bytes()) / sizeof(float);
    for (float& sample : interleaved.first(count)) {
      sample = std::bit_cast<float>(from_big_endian(&sample));
    }
    const size_t frames = count / layout_.channels;
    if (frames == 0) ffmpeg_.finish();
    return frames;
  }

 private:
  Ffmpeg ffmpeg_;
  SoundLayout layout_;
};

}  // namespace

std::unique_ptr<SoundDecoder> open_with_ffmpeg(const MediaSource& source) {
  return std::make_unique<FfmpegDecoder>(source);
}

}  // namespace quern::codecs
