// Harmony, the format of gpt-oss. A message is
//   <|start|> author [to=recipient] [<|channel|> name] [<|constrain|> type] <|message|> text
//   <|end|>
// with <|return|> or <|call|> in place of <|end|> when it ends the turn.
#pragma once

#include <memory>
#include <span>

#include "text/chat.h"

namespace quern {

struct HarmonyTokens {
  TokenId start;
  TokenId channel;
  TokenId constrain;
  TokenId message;
  TokenId end;
  TokenId end_of_turn;  // <|return|>
  TokenId call;
};

/// Where a prompt leaves the reply: in the header of any message, in the header of one that is not
/// reasoning, or in the text of the final message.
enum class HarmonyOpening : uint8_t { header, after_reasoning, answer };

/// What a function's name follows, as a recipient or an author.
constexpr std::string_view kFunctions = "functions.";

std::unique_ptr<ReplyParser> harmony_parser(const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                                            const Conversation& conversation,
                                            std::span<const TokenId> prompt);

/// The developer message's section on tools, which declares them in the manner of TypeScript.
std::string harmony_tools(std::span<const Tool> tools);

}  // namespace quern
