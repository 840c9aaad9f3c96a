// Bounds a reply's reasoning, by writing the tokens that close it in the model's place.
#pragma once

#include <memory>

#include "text/chat.h"

namespace quern {

struct ReasoningBudget {
  int tokens = 0;
  ReasoningExit exit;
};

/// Adds the budget to what `inner` demands, which may be null. `parser` must be at the start of the
/// reply, and `vocabulary` is the tokenizer's size. Draws need no mask while the budget lasts.
std::unique_ptr<Constraint> within_budget(std::unique_ptr<Constraint> inner, ReasoningBudget budget,
                                          std::unique_ptr<ReplyParser> parser, int vocabulary);

}  // namespace quern
