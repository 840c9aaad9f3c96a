#include "text/tokenizer/spelling.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <optional>

#include "text/tokenizer/utf8.h"

namespace quern::tokenizer {
namespace {

/// Visible Latin-1 characters stand for themselves; the other 68 bytes count up from U+0100.
struct ByteAlphabet {
  std::array<char16_t, 256> code{};
  std::array<int16_t, 256 + 68> byte{};  // -1 for a character outside the alphabet

  constexpr ByteAlphabet() {
    byte.fill(-1);
    char16_t spare = 0x100;
    for (int16_t value = 0; value < 256; ++value) {
      const bool visible = (value > 0x20 && value < 0x7F) || (value > 0xA0 && value != 0xAD);
      code[value] = visible ? value : spare++;
      byte[code[value]] = value;
    }
  }
};
constexpr ByteAlphabet kAlphabet;

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const auto [code, size] = character_at(token, at);
    if (code >= kAlphabet.byte.size() || kAlphabet.byte[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.byte[code]);
    at += size;
  }
  return bytes;
}

std::optional<char> from_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const char16_t code = kAlphabet.code[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      text += byte;
    } else {
      text += static_cast<char>(0xC0 | code >> 6);
      text += static_cast<char>(0x80 | (code & 0x3F));
    }
  }
  return text;
}

std::string byte_token(uint8_t byte) {
  return fmt::format("<0x{:02X}>", byte);
}

std::string Spelling::bytes_of(std::string_view token) const {
  if (continuation && !token.empty()) {
    return token.starts_with(*continuation) ? std::string(token.substr(continuation->size()))
                                            : fmt::format(" {}", token);
  }
  if (byte_tokens) {
    if (const auto byte = from_byte_token(token)) return {*byte};
  }
  std::string bytes =
      byte_level ? from_byte_level(token).value_or(std::string(token)) : std::string(token);
  return space_mark.empty() ? bytes : replace_all(bytes, space_mark, " ");
}

}  // namespace quern::tokenizer
