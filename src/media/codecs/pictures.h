// The picture decoders, and what they share.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <span>

#include "media/picture.h"

namespace quern::codecs {

/// A picture as its file stores it, not yet turned.
struct StoredPicture {
  Picture picture;
  int orientation = 1;  // EXIF's, 1 to 8
};

StoredPicture decode_jpeg(const MediaSource& source);
StoredPicture decode_png(const MediaSource& source);
StoredPicture decode_webp(const MediaSource& source);
StoredPicture decode_gif(const MediaSource& source);

/// Fails on a size beyond the limits.
PictureSize checked_size(const MediaSource& source, int64_t width, int64_t height);

/// Fails if the source is too small for `units` of data when a byte holds at most `most_per_byte`.
/// It keeps a damaged header from costing a large allocation.
void check_holds(const MediaSource& source, int64_t units, int64_t most_per_byte);

/// Makes a picture of RGBA pixels, with white behind them.
Picture on_white(PictureSize size, std::vector<uint8_t> rgba);

/// The orientation in EXIF data, with or without JPEG's "Exif" prefix. 1 if it has none.
int exif_orientation(std::span<const uint8_t> exif);

/// False if `calls` into a C library end in a jump to `on_error`. A jump runs no destructors, so
/// `calls` must not make objects that have one.
template <typename Calls>
bool completes(std::jmp_buf& on_error, const Calls& calls) {
  if (setjmp(on_error) != 0) return false;
  calls();
  return true;
}

}  // namespace quern::codecs
