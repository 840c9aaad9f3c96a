#pragma once

#include <random>
#include <string>
#include <string_view>

namespace quern::testing {

/// Makes one change to `input`, perhaps with something from `donor`. A part that is JSON stays
/// JSON, which changes to its bytes seldom leave it.
std::string mutate(std::string input, std::string_view donor, std::mt19937& random);

}  // namespace quern::testing
