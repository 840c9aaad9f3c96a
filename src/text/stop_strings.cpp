#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace quern {

StopStrings::Matcher::Matcher(std::string stop) : text(std::move(stop)), borders(text.size()) {
  for (size_t i = 1; i < text.size(); ++i) borders[i] = advance(borders[i - 1], text[i]);
}

size_t StopStrings::Matcher::advance(size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = borders[length - 1];
  return text[length] == byte ? length + 1 : 0;
}

StopStrings::StopStrings(std::vector<std::string> stops) {
  for (std::string& stop : stops) {
    if (!stop.empty()) matchers_.emplace_back(std::move(stop));
  }
}

std::string StopStrings::push(std::string_view text) {
  if (stopped()) return {};
  size_t undecided = held_.size();
  for (const char byte : text) {
    held_ += byte;
    undecided = 0;
    size_t completed = 0;
    for (Matcher& matcher : matchers_) {
      matcher.matched = matcher.advance(matcher.matched, byte);
      undecided = std::max(undecided, matcher.matched);
      if (matcher.matched == matcher.text.size()) completed = std::max(completed, matcher.matched);
    }
    if (completed > 0) {
      match_ = held_.substr(held_.size() - completed);
      held_.erase(held_.size() - completed);
      return finish();
    }
  }
  std::string ready = held_.substr(0, held_.size() - undecided);
  held_.erase(0, ready.size());
  return ready;
}

std::string StopStrings::finish() {
  for (Matcher& matcher : matchers_) matcher.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace quern
