// The signature of a thinking block, which clients demand and hand back. It proves nothing, but it
// carries reasoning that is not shown to the next turn.
#pragma once

#include <string>
#include <string_view>

namespace quern::api {

std::string signature_of(std::string_view hidden_reasoning);
/// Empty for a signature from elsewhere.
std::string reasoning_in(std::string_view signature);

}  // namespace quern::api
