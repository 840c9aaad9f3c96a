// The implementations behind text/chat.h.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/chat.h"
#include "text/chat/dialect.h"

namespace quern {

/// Gives the date that a prompt states.
using Clock = std::tm (*)();

/// Null when the vocabulary lacks harmony's tokens.
std::unique_ptr<ChatFormat> harmony_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                           Clock clock);

std::unique_ptr<ChatFormat> template_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                            Clock clock);

/// Parses a reply that may begin with <think>...</think>, and write its calls as JSON.
std::unique_ptr<ReplyParser> think_parser(const Tokenizer& tokenizer, const Dialect& dialect,
                                          const Conversation& conversation,
                                          std::span<const TokenId> prompt);

/// Parses a reply with Gemma 4's thoughts and tool calls. Null when the vocabulary lacks its tags.
std::unique_ptr<ReplyParser> channel_parser(const Tokenizer& tokenizer, const Dialect& dialect,
                                            const Conversation& conversation,
                                            std::span<const TokenId> prompt);

/// Looks up tokens that are of use only if the vocabulary has them all.
class TokenFinder {
 public:
  explicit TokenFinder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  TokenId operator()(std::string_view spelling) {
    const std::optional<TokenId> token = tokenizer_.find(spelling);
    found_all_ &= token.has_value();
    return token.value_or(0);
  }
  bool found_all() const { return found_all_; }

 private:
  const Tokenizer& tokenizer_;
  bool found_all_ = true;
};

/// Refuses a conversation that is empty, has an unknown role, misplaces an attachment, a call or a
/// result, or asks for a tool that it lacks.
void check_conversation(const Conversation& conversation);

/// The media of all attachments, in order.
std::vector<Medium> attached_media(const Conversation& conversation);

/// "image", "audio" or "video".
std::string_view medium_name(Medium medium);

/// "low", "medium" or "high". Formats have no level for `off`, which gives the lowest.
std::string_view effort_name(Reasoning reasoning);

/// Ascending, each once.
std::vector<TokenId> distinct(std::vector<TokenId> tokens);

}  // namespace quern
