#pragma once

#include "cli/commands.h"

namespace quern::cli {

/// Whether `quern inspect` was given media and not a model.
bool names_media(const InspectCommand& command);

void inspect_media(const InspectCommand& command);

}  // namespace quern::cli
