// Jinja as transformers sets it up for chat templates. docs/chat.md lists what it covers.
#pragma once

#include <ctime>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/value.h"

namespace quern::jinja {

/// Renders `source` with `variables`, whose keys are strings. `now` is what strftime_now() reports.
Text render(std::string_view source, const Dict& variables, const std::tm& now,
            size_t base_steps = kBaseSteps);

}  // namespace quern::jinja
