#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "media/picture.h"

namespace quern {

enum class PictureFormat : uint8_t { png, jpeg, webp };

/// From a name or a file's extension, in either case: "png", ".JPG", "jpeg", "webp".
std::optional<PictureFormat> picture_format_named(std::string_view name);

/// A text that a PNG file carries.
struct PictureNote {
  std::string keyword;  // 1 to 79 printable ASCII characters
  std::string text;     // UTF-8
};

struct PictureEncoding {
  PictureFormat format = PictureFormat::png;
  int quality = 92;                // 0 to 100, for JPEG and WebP; WebP is lossless at 100
  std::vector<PictureNote> notes;  // for PNG
  int threads = 0;                 // 0 for every core; the bytes are the same at any count
};

/// The bytes of a picture file.
std::string encode_picture(const Picture& picture, const PictureEncoding& encoding = {});

}  // namespace quern
