#include "media/codecs/pictures.h"

#include <libexif/exif-data.h>

#include <memory>
#include <string>
#include <utility>

#include "base/error.h"

namespace quern::codecs {

PictureSize checked_size(const MediaSource& source, int64_t width, int64_t height) {
  if (width <= 0 || height <= 0) source.refuse("it has no pixels");
  if (width > kLongestSide || height > kLongestSide || width * height > kMostPixels) {
    fail(Fault::bad_input,
         "{} has {} x {} pixels, and the limit is {} million, with {} on a side: scale it down",
         source.name(), width, height, kMostPixels / 1'000'000, kLongestSide);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void check_holds(const MediaSource& source, int64_t units, int64_t most_per_byte) {
  if (units / most_per_byte > std::ssize(source.bytes())) source.refuse(kCutShort);
}

Picture on_white(PictureSize size, std::vector<uint8_t> rgba) {
  uint8_t* out = rgba.data();
  for (const uint8_t* in = rgba.data(); in != rgba.data() + rgba.size(); in += 4) {
    const int alpha = in[3];
    for (int c = 0; c < Picture::kChannels; ++c) {
      *out++ = static_cast<uint8_t>((in[c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
  }
  rgba.resize(size.area() * Picture::kChannels);
  return {size, std::move(rgba)};
}

int exif_orientation(std::span<const uint8_t> exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  std::string block(exif.begin(), exif.end());
  if (!block.starts_with(kPrefix)) block.insert(0, kPrefix);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(block.data()), block.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  const uint32_t orientation = entry->format == EXIF_FORMAT_LONG && entry->size >= 4
                                   ? exif_get_long(entry->data, order)
                                   : exif_get_short(entry->data, order);
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

}  // namespace quern::codecs
