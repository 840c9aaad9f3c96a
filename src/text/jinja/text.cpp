#include "text/jinja/text.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/budget.h"

namespace quern::jinja {

size_t Text::flips_up_to(size_t offset) const {
  return std::ranges::upper_bound(flips_, offset) - flips_.begin();
}

void Text::append(std::string_view bytes, bool trusted) {
  if (size() + bytes.size() > kMaxTextBytes) {
    fail(Fault::bad_input, "a text is longer than the limit of {} MiB", kMaxTextBytes >> 20);
  }
  spend_bytes(bytes.size());
  if (bytes.empty()) return;
  if (trusted != (flips_.size() % 2 == 0)) flips_.push_back(static_cast<uint32_t>(size()));
  bytes_ += bytes;
}

void Text::append(const Text& other, size_t begin, size_t end) {
  end = std::min(end, other.size());
  for (size_t run = other.flips_up_to(begin); begin < end; ++run) {
    const size_t stop = run < other.flips_.size() ? std::min<size_t>(other.flips_[run], end) : end;
    append(other.view().substr(begin, stop - begin), run % 2 == 0);
    begin = stop;
  }
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

std::vector<TextPiece> Text::pieces() const {
  std::vector<TextPiece> pieces;
  size_t begin = 0;
  for (size_t run = 0; run <= flips_.size(); ++run) {
    const size_t end = run < flips_.size() ? flips_[run] : size();
    if (end > begin) pieces.push_back({bytes_.substr(begin, end - begin), run % 2 == 0});
    begin = end;
  }
  return pieces;
}

}  // namespace quern::jinja
