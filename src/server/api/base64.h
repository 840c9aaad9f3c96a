#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace quern::api {

std::string encode_base64(std::string_view bytes);

/// Takes the standard alphabet and the one for URLs, with or without padding and line breaks.
/// Gives nothing for any other text.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace quern::api
