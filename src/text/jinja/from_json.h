#pragma once

#include <nlohmann/json_fwd.hpp>

#include "text/jinja/value.h"

namespace quern::jinja {

/// JSON as a template's value. None of its strings or keys is trusted.
Value from_json(const nlohmann::ordered_json& json);

}  // namespace quern::jinja
