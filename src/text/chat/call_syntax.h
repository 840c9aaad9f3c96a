// Gemma 4 writes a call as call:NAME{key:value,...}. Keys are bare, strings stand between quote
// tokens with no escapes, and the other values are JSON's.
#pragma once

#include <optional>
#include <string_view>

#include "text/chat.h"

namespace quern {

/// Stands for the quote token in the text of a call. No UTF-8 holds it.
constexpr char kCallQuote = '\xFF';

/// `text` is UTF-8 apart from its quotes. Gives nothing unless all of it is one call.
std::optional<ToolCall> parse_call(std::string_view text);

}  // namespace quern
