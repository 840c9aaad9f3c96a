#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace quern {

enum class MediaKind : uint8_t {
  picture,
  sound,
  tracks,  // a container, such as MP4, that may hold video, sound or both
};

enum class Codec : uint8_t { jpeg, png, webp, gif, sndfile, mpg123, ffmpeg, none };

struct MediaFormat {
  std::string_view name;
  MediaKind kind = MediaKind::picture;
  Codec codec = Codec::none;
  std::string_view demuxer;  // ffmpeg's name for a format that it decodes
};

/// The format that `bytes` begin with, or null.
const MediaFormat* recognize_media(std::span<const uint8_t> bytes);

}  // namespace quern
