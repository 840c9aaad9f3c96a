#pragma once

#include <span>
#include <string>

#include "cli/options/arguments.h"

namespace quern::cli {

/// It completes commands and their flags. Anything else is completed as a file.
std::string completion_script(FlagValue shell, std::span<const Outline> commands);

}  // namespace quern::cli
