// Tools, calls and results: their checks, and the values that templates take for them.
#pragma once

#include <span>

#include "text/chat.h"
#include "text/jinja/value.h"

namespace quern {

/// For declarations and arguments. It leaves a template room to recurse through them.
constexpr int kDeepestToolJson = 64;

/// Whether it declares a tool or holds a call.
bool uses_tools(const Conversation& conversation);

/// Refuses calls that are not an assistant's, and results that answer no call.
void check_calls_and_results(std::span<const Message> messages);

/// The call that a tool's message answers, in the last message before it that is not a tool's.
const ToolCall* answered_call(std::span<const Message> messages, size_t index);

/// A list of {"type": "function", "function": {...}}, or none.
jinja::Value declarations_of(std::span<const Tool> tools);

/// A list of {"id", "type": "function", "function": {"name", "arguments": {...}}}.
jinja::Value calls_of(const Message& message);

}  // namespace quern
