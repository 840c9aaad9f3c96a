#include "engine/service/status.h"

#include <algorithm>

namespace quern {

std::string_view to_string(Health health) {
  switch (health) {
    case Health::loading: return "loading";
    case Health::serving: return "serving";
    case Health::draining: return "draining";
    case Health::failed: break;
  }
  return "failed";
}

std::string_view to_string(ModelState state) {
  if (state == ModelState::loading) return "loading";
  return state == ModelState::ready ? "ready" : "failed";
}

void Histogram::add(double seconds) {
  ++counts[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  ++count;
  sum += seconds;
}

}  // namespace quern
