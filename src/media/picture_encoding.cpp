#include "media/picture_encoding.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/threads.h"
#include "media/codecs/picture_writers.h"

namespace quern {

std::optional<PictureFormat> picture_format_named(std::string_view name) {
  std::string lower(name.substr(name.starts_with('.') ? 1 : 0));
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  if (lower == "png") return PictureFormat::png;
  if (lower == "jpg" || lower == "jpeg") return PictureFormat::jpeg;
  if (lower == "webp") return PictureFormat::webp;
  return std::nullopt;
}

std::string encode_picture(const Picture& picture, const PictureEncoding& encoding) {
  const auto [width, height] = picture.size;
  if (width < 1 || height < 1 || std::ssize(picture.pixels) != height * picture.row_bytes()) {
    fail(Fault::internal, "{} bytes are not a picture of {} by {} pixels", picture.pixels.size(),
         width, height);
  }
  if (encoding.quality < 0 || encoding.quality > codecs::kBestQuality) {
    fail(Fault::usage, "a picture's quality is from 0 to {}, not {}", codecs::kBestQuality,
         encoding.quality);
  }
  if (encoding.format == PictureFormat::jpeg) return codecs::encode_jpeg(picture, encoding.quality);
  if (encoding.format == PictureFormat::webp) return codecs::encode_webp(picture, encoding.quality);
  return codecs::encode_png(picture, encoding.notes,
                            encoding.threads > 0 ? encoding.threads : default_thread_count());
}

}  // namespace quern
