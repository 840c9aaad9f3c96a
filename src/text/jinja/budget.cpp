#include "text/jinja/budget.h"

#include <limits>

#include "base/error.h"

namespace quern::jinja {
namespace {

constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();
constexpr size_t kBytesPerStep = 32;

thread_local size_t steps_left = kUnlimited;

}  // namespace

Budget::Budget() {
  steps_left = kMaxSteps;
}

Budget::~Budget() {
  steps_left = kUnlimited;
}

void spend(size_t steps) {
  if (steps > steps_left) {
    fail(Fault::bad_input, "rendering takes more than {} steps, so it may never end", kMaxSteps);
  }
  steps_left -= steps;
}

void spend_bytes(size_t bytes) {
  spend(1 + bytes / kBytesPerStep);
}

}  // namespace quern::jinja
