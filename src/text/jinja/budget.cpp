#include "text/jinja/budget.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace quern::jinja {
namespace {

constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();
constexpr size_t kBytesPerStep = 32;
// Some templates scan the rest of the conversation at every message.
constexpr size_t kStepsPerPair = 12;
constexpr size_t kMaxPairedItems = 5000;

thread_local size_t steps_left = kUnlimited;

}  // namespace

Budget::Budget(size_t base_steps, size_t items) {
  items = std::min(items, kMaxPairedItems);
  steps_left = base_steps + kStepsPerPair * items * items;
}

Budget::~Budget() {
  steps_left = kUnlimited;
}

void spend(size_t steps) {
  if (steps > steps_left) {
    fail(Fault::bad_input, "rendering takes too many steps, so it may never end");
  }
  steps_left -= steps;
}

void spend_bytes(size_t bytes) {
  spend(1 + bytes / kBytesPerStep);
}

}  // namespace quern::jinja
