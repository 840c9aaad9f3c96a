#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace quern::jinja {

/// A string that knows, byte by byte, what the template wrote and what came from a user.
class Text {
 public:
  static constexpr size_t kEnd = std::string::npos;

  Text() = default;
  explicit Text(std::string_view bytes, bool trusted = true) { append(bytes, trusted); }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  bool trusted_at(size_t offset) const { return flips_up_to(offset) % 2 == 0; }

  void append(std::string_view bytes, bool trusted = true);
  /// Appends the bytes [begin, end) of another text.
  void append(const Text& other, size_t begin = 0, size_t end = kEnd);
  Text slice(size_t begin, size_t end = kEnd) const;

  /// Alternately trusted and not; none is empty.
  std::vector<TextPiece> pieces() const;

 private:
  size_t flips_up_to(size_t offset) const;

  std::string bytes_;
  std::vector<uint32_t> flips_;  // ascending offsets where trust changes; it starts out trusted
};

}  // namespace quern::jinja
