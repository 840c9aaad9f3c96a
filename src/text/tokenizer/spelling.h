// The ways in which vocabularies write bytes as printable text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quern::tokenizer {

/// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

/// One printable character for each byte, as in GPT-2: a space is U+0120.
std::string to_byte_level(std::string_view bytes);

/// "<0x0A>" for a line feed.
std::string byte_token(uint8_t byte);

/// Which of them a vocabulary uses.
struct Spelling {
  bool byte_level = false;
  bool byte_tokens = false;
  std::string space_mark;  // empty when a space is a space
  /// WordPiece marks the tokens that go on with a word, and the others follow a space.
  std::optional<std::string> continuation;

  /// The bytes that a token stands for.
  std::string bytes_of(std::string_view token) const;
};

}  // namespace quern::tokenizer
