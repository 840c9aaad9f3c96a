#pragma once

#include "cli/commands.h"
#include "engine/reply.h"

namespace quern::cli {

/// Talks with the user on the terminal until they leave. `opening` is the conversation before its
/// first user message.
void chat(Model& model, Prompter& prompter, const Conversation& opening, const RunCommand& command,
          const ReplyOptions& options);

}  // namespace quern::cli
