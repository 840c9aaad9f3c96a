#include "media/sound.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "media/codecs/sounds.h"

namespace quern {
namespace {

// Some programs write floats on the scale of 32-bit integers. Far more would overflow in a model.
constexpr float kLoudest = 0x1p31F;

constexpr int kLowestRate = 1'000;
constexpr int kHighestRate = 1'000'000;
constexpr size_t kBlockFrames = 4096;

std::unique_ptr<codecs::SoundDecoder> open_decoder(const MediaSource& source) {
  switch (source.format().codec) {
    case Codec::sndfile: return codecs::open_with_sndfile(source);
    case Codec::mpg123: return codecs::open_with_mpg123(source);
    case Codec::ffmpeg: return codecs::open_with_ffmpeg(source);
    default: source.refuse_as("sound");
  }
}

/// Mixes a decoder's channels and resamples them as librosa does, with soxr at high quality.
class ConvertingReader final : public SoundReader {
 public:
  explicit ConvertingReader(MediaSource source)
      : source_(std::move(source)), decoder_(open_decoder(source_)), layout_(decoder_->layout()) {
    if (layout_.rate < kLowestRate || layout_.rate > kHighestRate) {
      source_.refuse(fmt::format("its rate is {} Hz, where {} to {} was expected", layout_.rate,
                                 kLowestRate, kHighestRate));
    }
    block_.resize(kBlockFrames * layout_.channels);
    if (layout_.rate != kSampleRate) {
      soxr_error_t error = nullptr;
      resampler_.reset(
          soxr_create(layout_.rate, kSampleRate, 1, &error, nullptr, nullptr, nullptr));
      check(error);
    }
    decode_block();
    if (ended_) source_.refuse("it has no samples");
  }

  size_t read(std::span<float> samples) override {
    size_t filled = 0;
    while (filled < samples.size()) {
      if (mono_.empty() && !ended_) decode_block();
      const size_t count = convert(samples.subspan(filled));
      if (count == 0 && ended_) break;
      filled += count;
    }
    return filled;
  }

 private:
  void check(soxr_error_t error) const {
    if (error != nullptr) fail(Fault::internal, "cannot resample {}: {}", source_.name(), error);
  }

  void decode_block() {
    mono_ = std::span(block_).first(decoder_->read(block_));
    ended_ = mono_.empty();
    const float* frame = block_.data();
    for (float& sample : mono_) {
      sample = std::accumulate(frame, frame + layout_.channels, 0.0F) / layout_.channels;
      if (std::isnan(sample) || std::abs(sample) > kLoudest) {
        source_.refuse("a sample is far out of range, or not a number");
      }
      frame += layout_.channels;
    }
  }

  // Turns some of `mono_` into the start of `samples`.
  size_t convert(std::span<float> samples) {
    size_t used = std::min(mono_.size(), samples.size());
    size_t made = used;
    if (resampler_) {  // no input tells it to give what it has held back
      check(soxr_process(resampler_.get(), ended_ ? nullptr : mono_.data(), mono_.size(), &used,
                         samples.data(), samples.size(), &made));
    } else {
      std::copy_n(mono_.begin(), used, samples.begin());
    }
    mono_ = mono_.subspan(used);
    return made;
  }

  MediaSource source_;
  std::unique_ptr<codecs::SoundDecoder> decoder_;
  codecs::SoundLayout layout_;
  std::unique_ptr<soxr, decltype(&soxr_delete)> resampler_{nullptr, soxr_delete};
  std::vector<float> block_;
  std::span<float> mono_;  // the part of `block_` that is mixed and not yet converted
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<SoundReader> open_sound(const MediaSource& source) {
  return std::make_unique<ConvertingReader>(source);
}

}  // namespace quern
