#pragma once

#include <cstdint>
#include <vector>

#include "media/source.h"

namespace quern {

struct PictureSize {
  int width = 0;
  int height = 0;

  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const PictureSize&) const = default;
};

struct Picture {
  static constexpr int kChannels = 3;

  PictureSize size;
  std::vector<uint8_t> pixels;  // [height, width, RGB]

  int64_t row_bytes() const { return int64_t{size.width} * kChannels; }
  uint8_t* row(int64_t y) { return pixels.data() + y * row_bytes(); }
  const uint8_t* row(int64_t y) const { return pixels.data() + y * row_bytes(); }
};

constexpr int64_t kMostPixels = 250'000'000;
constexpr int kLongestSide = 65'535;

/// The picture as a viewer shows it: turned as its EXIF data says, with white behind whatever is
/// transparent. An animation gives its first frame.
Picture decode_picture(const MediaSource& source);

}  // namespace quern
