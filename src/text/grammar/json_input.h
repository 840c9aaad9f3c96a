// JSON from a request: schemas, tools and arguments.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace quern::grammar {

using Json = nlohmann::ordered_json;  // the order of keys reaches the prompt and the answer

/// Refuses text that is too deep or too large. `source` names it in errors.
Json parse_json(std::string_view text, std::string_view source);

/// Whether `text` is one value, and not too deep.
bool is_json(std::string_view text);

}  // namespace quern::grammar
