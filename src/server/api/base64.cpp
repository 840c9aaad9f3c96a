#include "server/api/base64.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace quern::api {
namespace {

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr int8_t kInvalid = -1;
constexpr int8_t kSpace = -2;

constexpr std::array<int8_t, 256> kValues = [] {
  std::array<int8_t, 256> values{};
  values.fill(kInvalid);
  for (int8_t value = 0; value < 64; ++value) values[kDigits[value]] = value;
  values['-'] = values['+'];
  values['_'] = values['/'];
  values[' '] = values['\r'] = values['\n'] = kSpace;
  return values;
}();

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= static_cast<uint8_t>(bytes[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i <= count; ++i) text[at / 3 * 4 + i] = kDigits[bits >> (18 - 6 * i) & 63];
  }
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() * 3 / 4);
  uint32_t bits = 0;
  int held = 0;
  for (const unsigned char digit : text) {
    const int8_t value = kValues[digit];
    if (value == kInvalid) return std::nullopt;
    if (value == kSpace) continue;
    bits = bits << 6 | value;
    held += 6;
    if (held >= 8) bytes += static_cast<char>(bits >> (held -= 8));
  }
  if (held == 6) return std::nullopt;  // a digit alone is no byte
  return bytes;
}

}  // namespace quern::api
