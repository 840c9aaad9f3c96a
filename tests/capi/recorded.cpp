#include "capi/recorded.h"

#include <cmath>

#include "parity/oracle.h"
#include "support/devices.h"

namespace quern::testing {

Recorded::Recorded(const std::string& name)
    : ids(read_answer<int32_t>(kTinyModels / (name + ".answers"), "ids")),
      logits(read_answer<float>(kTinyModels / (name + ".answers"), "logits")) {}

double Recorded::error_after(size_t count, std::span<const float> actual) const {
  const size_t width = logits.size() / ids.size();
  if (actual.size() != width) return INFINITY;
  double difference = 0;
  double size = 0;
  for (size_t token = 0; token < width; ++token) {
    const double expected = logits[(count - 1) * width + token];
    difference += std::pow(actual[token] - expected, 2);
    size += expected * expected;
  }
  return std::sqrt(difference / size);
}

bool is_optional(const std::string& device) {
  return may_be_missing(device);
}

}  // namespace quern::testing
