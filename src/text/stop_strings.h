#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

/// Ends streamed text at the first stop string to be completed, however the text was divided.
/// Neither the stop string nor what follows it is ever given out.
class StopStrings {
 public:
  /// Empty strings are ignored.
  explicit StopStrings(std::vector<std::string> stops);

  /// The text that is now known to come before any stop string.
  std::string push(std::string_view text);
  bool stopped() const { return match_.has_value(); }
  /// The stop string that ended the text; of two that end together, the longer.
  const std::optional<std::string>& match() const { return match_; }
  /// What was held back because it might have begun a stop string.
  std::string finish();

 private:
  /// A Knuth-Morris-Pratt matcher, so that a long stop string costs no more than a short one.
  struct Matcher {
    explicit Matcher(std::string stop);
    size_t advance(size_t length, char byte) const;

    std::string text;
    std::vector<size_t> borders;  // [i]: the longest proper prefix of text[0..i] that also ends it
    size_t matched = 0;
  };

  std::vector<Matcher> matchers_;
  std::string held_;
  std::optional<std::string> match_;
};

}  // namespace quern
