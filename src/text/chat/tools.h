// Tools, calls and results: their checks, and the values that templates take for them.
#pragma once

#include <optional>
#include <span>

#include "text/chat.h"
#include "text/jinja/value.h"

namespace quern {

/// A tool, as far as reading and constraining its calls needs it.
struct Function {
  std::string name;
  std::string parameters;  // a JSON schema
  bool strict = false;
};

/// Whether it declares a tool or holds a call.
bool uses_tools(const Conversation& conversation);
/// Whether the next reply may call a tool, and the ones that it may.
bool may_call(const Conversation& conversation);
std::vector<Function> callable_functions(const Conversation& conversation);

/// Refuses a choice of tools that no reply could meet.
void check_tool_use(const Conversation& conversation);

/// From {"name": ..., "arguments": {...}}, or the same with "parameters".
std::optional<ToolCall> read_call(std::string_view json);

/// Refuses calls that are not an assistant's, and results that answer no call.
void check_calls_and_results(std::span<const Message> messages);

/// The call that a tool's message answers, in the last message before it that is not a tool's.
const ToolCall* answered_call(std::span<const Message> messages, size_t index);

/// A list of {"type": "function", "function": {...}}, or none.
jinja::Value declarations_of(std::span<const Tool> tools);

/// A list of {"id", "type": "function", "function": {"name", "arguments": {...}}}.
jinja::Value calls_of(const Message& message);

/// Arguments that are no JSON object, as those of a call that was cut off, are kept as a string.
jinja::Value arguments_of(const ToolCall& call);

jinja::Dict template_arguments_of(const Conversation& conversation);

}  // namespace quern
