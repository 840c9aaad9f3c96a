#include <turbojpeg.h>

#include <memory>
#include <new>

#include "base/error.h"
#include "media/codecs/picture_writers.h"

namespace quern::codecs {

std::string encode_jpeg(const Picture& picture, int quality) {
  constexpr int kFullColourFrom = 90;
  const auto [width, height] = picture.size;
  const int sampling = quality >= kFullColourFrom ? TJSAMP_444 : TJSAMP_420;
  const std::unique_ptr<void, decltype(&tjDestroy)> encoder(tjInitCompress(), tjDestroy);
  if (!encoder) throw std::bad_alloc();
  uint8_t* bytes = nullptr;
  unsigned long size = 0;
  const int status = tjCompress2(encoder.get(), picture.pixels.data(), width, 0, height, TJPF_RGB,
                                 &bytes, &size, sampling, quality, TJFLAG_ACCURATEDCT);
  const std::unique_ptr<uint8_t, decltype(&tjFree)> owned(bytes, tjFree);
  if (status != 0) {
    fail(Fault::unsupported, "cannot write {} by {} pixels as JPEG: {}; use PNG", width, height,
         tjGetErrorStr2(encoder.get()));
  }
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace quern::codecs
