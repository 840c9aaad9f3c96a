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

std::unique_ptr<ReplyParser> harmony_parser(const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                                            std::span<const TokenId> prompt);

}  // namespace quern
