#pragma once

#include <string>
#include <string_view>

namespace quern {

/// Turns bytes that arrive in any division into whole characters. Each maximal invalid sequence
/// becomes one U+FFFD, as the Unicode standard advises and Python does.
class Utf8Stream {
 public:
  std::string push(std::string_view bytes);
  /// U+FFFD if the stream ended inside a character.
  std::string finish();

 private:
  std::string partial_;  // a valid beginning of a character
};

}  // namespace quern
