#include <webp/encode.h>

#include <memory>

#include "base/error.h"
#include "media/codecs/picture_writers.h"

namespace quern::codecs {

std::string encode_webp(const Picture& picture, int quality) {
  const auto [width, height] = picture.size;
  if (width > WEBP_MAX_DIMENSION || height > WEBP_MAX_DIMENSION) {
    fail(Fault::unsupported, "cannot write {} by {} pixels as WebP, which holds {} a side; use PNG",
         width, height, WEBP_MAX_DIMENSION);
  }
  const uint8_t* rgb = picture.pixels.data();
  const auto stride = static_cast<int>(picture.row_bytes());
  uint8_t* bytes = nullptr;
  const size_t size =
      quality == kBestQuality
          ? WebPEncodeLosslessRGB(rgb, width, height, stride, &bytes)
          : WebPEncodeRGB(rgb, width, height, stride, static_cast<float>(quality), &bytes);
  const std::unique_ptr<uint8_t, decltype(&WebPFree)> owned(bytes, WebPFree);
  if (size == 0) {
    fail(Fault::unsupported, "libwebp could not encode {} by {} pixels; use PNG", width, height);
  }
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace quern::codecs
