#pragma once

#include <span>
#include <string>

#include "media/picture_encoding.h"

namespace quern::codecs {

constexpr int kBestQuality = 100;

std::string encode_png(const Picture& picture, std::span<const PictureNote> notes, int threads);
std::string encode_jpeg(const Picture& picture, int quality);
std::string encode_webp(const Picture& picture, int quality);

}  // namespace quern::codecs
