#include "fuzz/targets.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"

namespace quern::testing {

bool FuzzTarget::accepts(std::string_view input) const try {
  read(input);
  return true;
} catch (const Error& error) {
  EXPECT_NE(error.fault(), Fault::internal) << error.what();
  return false;
}

std::vector<FuzzTarget> fuzz_targets() {
  std::vector<FuzzTarget> targets = model_targets();
  std::ranges::copy(text_targets(), std::back_inserter(targets));
  targets.push_back(request_target());
  return targets;
}

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find(kPartBreak));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

}  // namespace quern::testing
