#include "media/picture.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "media/codecs/pictures.h"

namespace quern {
namespace {

codecs::StoredPicture decode_stored(const MediaSource& source) {
  switch (source.format().codec) {
    case Codec::jpeg: return codecs::decode_jpeg(source);
    case Codec::png: return codecs::decode_png(source);
    case Codec::webp: return codecs::decode_webp(source);
    case Codec::gif: return codecs::decode_gif(source);
    default: source.refuse_as("a picture");
  }
}

Picture upright(const Picture& stored, int orientation) {
  // Bytes from a stored pixel to the ones that are shown to its right and below it.
  int64_t right = Picture::kChannels;
  int64_t down = stored.row_bytes();
  const uint8_t* origin = stored.pixels.data();
  PictureSize size = stored.size;
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
    origin += (size.width - 1) * right;
    right = -right;
  }
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
    origin += (size.height - 1) * down;
    down = -down;
  }
  if (orientation >= 5) {
    std::swap(right, down);
    std::swap(size.width, size.height);
  }

  Picture shown{size, std::vector<uint8_t>(stored.pixels.size())};
  constexpr int kBand = 64;  // columns at a time, so that a quarter turn reads from the cache
  for (int left = 0; left < size.width; left += kBand) {
    const int end = std::min(left + kBand, size.width);
    for (int y = 0; y < size.height; ++y) {
      uint8_t* row = shown.row(y);
      for (int x = left; x < end; ++x) {
        std::memcpy(row + x * Picture::kChannels, origin + y * down + x * right,
                    Picture::kChannels);
      }
    }
  }
  return shown;
}

}  // namespace

Picture decode_picture(const MediaSource& source) {
  codecs::StoredPicture stored = decode_stored(source);
  if (stored.orientation == 1) return std::move(stored.picture);
  return upright(stored.picture, stored.orientation);
}

}  // namespace quern
