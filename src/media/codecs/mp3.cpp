// libsndfile also wraps mpg123, but lets it print, and stops at a length guessed from the first
// frame when the file states none.
#include <mpg123.h>

#include <array>
#include <new>

#include "media/codecs/sounds.h"

namespace quern::codecs {
namespace {

class Mp3Decoder final : public SoundDecoder {
 public:
  explicit Mp3Decoder(const MediaSource& source) : source_(source), cursor_(source) {
    if (!mp3_) throw std::bad_alloc();
    check(mpg123_param(mp3_.get(), MPG123_FLAGS,
                       MPG123_QUIET | MPG123_FORCE_FLOAT | MPG123_GAPLESS | MPG123_SKIP_ID3V2, 0));
    check(mpg123_param(mp3_.get(), MPG123_RESYNC_LIMIT, -1, 0));  // tags at the end can be large
    check(mpg123_open_feed(mp3_.get()));
    layout_ = current_layout();
    // Unaware of the file's size, mpg123 gives a length only if the encoder wrote one.
    stated_frames_ = mpg123_length(mp3_.get());
  }

  SoundLayout layout() const override { return layout_; }

  size_t read(std::span<float> interleaved) override {
    size_t bytes = 0;
    while (bytes == 0) {
      const int status =
          mpg123_read(mp3_.get(), interleaved.data(), interleaved.size_bytes(), &bytes);
      if (status == MPG123_NEW_FORMAT) {
        if (current_layout() != layout_) source_.refuse("its rate or channels change midway");
      } else if (status != MPG123_NEED_MORE && status != MPG123_DONE) {
        check(status);
      } else if (bytes == 0 && !feed()) {
        if (frames_read_ < stated_frames_) source_.refuse("it is cut short or damaged");
        break;
      }
    }
    const size_t frames = bytes / sizeof(float) / layout_.channels;
    frames_read_ += static_cast<int64_t>(frames);
    return frames;
  }

 private:
  void check(int status) const {
    if (status != MPG123_OK) source_.refuse(mpg123_strerror(mp3_.get()));
  }

  // False at the end of the file.
  bool feed() {
    std::array<uint8_t, 1 << 14> block{};
    const size_t size = cursor_.read(block.data(), block.size());
    check(mpg123_feed(mp3_.get(), block.data(), size));
    return size > 0;
  }

  SoundLayout current_layout() {
    long rate = 0;
    int channels = 0;
    int status = MPG123_OK;
    while ((status = mpg123_getformat(mp3_.get(), &rate, &channels, nullptr)) == MPG123_NEED_MORE) {
      if (!feed()) source_.refuse("it has no whole frame");
    }
    check(status);
    return {static_cast<int>(rate), channels};
  }

  const MediaSource& source_;
  SourceCursor cursor_;
  std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> mp3_{mpg123_new(nullptr, nullptr),
                                                                mpg123_delete};
  SoundLayout layout_;
  int64_t stated_frames_ = 0;
  int64_t frames_read_ = 0;
};

}  // namespace

std::unique_ptr<SoundDecoder> open_with_mpg123(const MediaSource& source) {
  return std::make_unique<Mp3Decoder>(source);
}

}  // namespace quern::codecs
