#pragma once

#include "cli/commands.h"
#include "engine/reply.h"

namespace quern::cli {

/// The conversation before its first user message.
Conversation opening_of(const RunCommand& command);

/// Talks with the user on the terminal until they leave.
void chat(Model& model, Prompter& prompter, const RunCommand& command, const ReplyOptions& options);

}  // namespace quern::cli
