// The engine takes media as files, so raw pixels and samples are wrapped as one, without loss.
#include "capi/media.h"

#include <bit>
#include <limits>

#include "media/picture_encoding.h"

namespace quern::capi {
namespace {

Medium medium_of(int32_t kind, const std::string& name) {
  switch (kind) {
    case QUERN_IMAGE: return Medium::image;
    case QUERN_AUDIO: return Medium::audio;
    case QUERN_VIDEO: return Medium::video;
    default:
      fail(Fault::usage, "the kind of {} is {}: expected QUERN_IMAGE, QUERN_AUDIO or QUERN_VIDEO",
           name, kind);
  }
}

std::string png_of(std::string_view pixels, PictureSize size, const std::string& name) {
  if (size.width < 1 || size.height < 1 || size.area() > kMostPixels ||
      std::max(size.width, size.height) > kLongestSide) {
    fail(Fault::usage, "{} is {}x{}: expected sides of 1 to {}, and at most {} pixels", name,
         size.width, size.height, kLongestSide, kMostPixels);
  }
  if (std::ssize(pixels) != size.area() * Picture::kChannels) {
    fail(Fault::usage, "{} has {} bytes, but {}x{} RGB pixels take {}", name, pixels.size(),
         size.width, size.height, size.area() * Picture::kChannels);
  }
  return encode_picture({size, {pixels.begin(), pixels.end()}});
}

std::string wav_of(std::string_view samples, int32_t rate, const std::string& name) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint32_t kSampleBytes = sizeof(float);
  constexpr uint32_t kHeaderBytes = 36;  // after the first length
  if (rate < 1 || samples.size() % kSampleBytes != 0 ||
      samples.size() > std::numeric_limits<uint32_t>::max() - kHeaderBytes) {
    fail(Fault::usage,
         "{} has {} bytes at {} Hz: expected under 4 GB of floats, at a positive rate", name,
         samples.size(), rate);
  }
  const auto length = static_cast<uint32_t>(samples.size());
  std::string file;
  const auto chunk = [&](std::string_view tag, std::initializer_list<uint32_t> words) {
    file.append(tag).append(reinterpret_cast<const char*>(words.begin()),
                            words.size() * sizeof(uint32_t));
  };
  constexpr uint32_t kFloatsInOneChannel = 3 | 1 << 16;
  constexpr uint32_t kFrameBytesAndBits = kSampleBytes | 32 << 16;
  const auto hertz = static_cast<uint32_t>(rate);
  chunk("RIFF", {kHeaderBytes + length});
  chunk("WAVEfmt ", {16, kFloatsInOneChannel, hertz, hertz * kSampleBytes, kFrameBytesAndBits});
  chunk("data", {length});
  return file.append(samples);
}

}  // namespace

ChatMedia read_media(const quern_media& media, const std::string& name) {
  const Medium medium = medium_of(media.kind, name);
  if ((media.path == nullptr) == (media.data == nullptr)) {
    fail(Fault::usage, "{} needs either a path or data", name);
  }
  if (media.path != nullptr) return {medium, MediaSource(media.path)};
  const std::string_view bytes(static_cast<const char*>(media.data), media.length);
  if (media.width != 0 || media.height != 0) {
    return {medium, {name, png_of(bytes, {media.width, media.height}, name)}};
  }
  return {
      medium,
      {name, media.sample_rate != 0 ? wav_of(bytes, media.sample_rate, name) : std::string(bytes)}};
}

}  // namespace quern::capi
