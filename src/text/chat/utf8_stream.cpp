#include "text/chat/utf8_stream.h"

#include <cstdint>
#include <utility>

namespace quern {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

/// 0 for a byte that begins no character.
size_t character_size(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

bool continues(std::string_view partial, uint8_t byte) {
  if (byte < 0x80 || byte > 0xBF) return false;
  if (partial.size() > 1) return true;
  switch (static_cast<uint8_t>(partial[0])) {
    case 0xE0: return byte >= 0xA0;  // not overlong
    case 0xED: return byte < 0xA0;   // not a surrogate
    case 0xF0: return byte >= 0x90;  // not overlong
    case 0xF4: return byte < 0x90;   // not past U+10FFFF
    default: return true;
  }
}

}  // namespace

std::string Utf8Stream::push(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!partial_.empty() && !continues(partial_, byte)) text += finish();
    partial_ += byte;
    const size_t size = character_size(partial_[0]);
    if (size == 0) {
      text += finish();
    } else if (size == partial_.size()) {
      text += std::exchange(partial_, {});
    }
  }
  return text;
}

std::string Utf8Stream::finish() {
  return std::string(std::exchange(partial_, {}).empty() ? "" : kReplacement);
}

}  // namespace quern
