// The implementations behind text/chat.h.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/chat.h"

namespace quern {

/// Gives the date that a prompt states.
using Clock = std::tm (*)();

/// Null when the vocabulary lacks harmony's tokens.
std::unique_ptr<ChatFormat> harmony_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                           Clock clock);

std::unique_ptr<ChatFormat> template_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                            Clock clock);

/// Parses a reply that may begin with <think>...</think>.
std::unique_ptr<ReplyParser> think_parser(const Tokenizer& tokenizer,
                                          std::span<const TokenId> prompt,
                                          std::vector<TokenId> stop_tokens);

/// Parses a reply with Gemma 4's thoughts and tool calls. Null when the vocabulary lacks its tags.
std::unique_ptr<ReplyParser> channel_parser(const Tokenizer& tokenizer,
                                            std::span<const TokenId> prompt,
                                            std::vector<TokenId> stop_tokens);

/// The token after Gemma 4's calls. None unless the vocabulary has all the tags for reading them.
std::optional<TokenId> token_awaiting_results(const Tokenizer& tokenizer);

/// Refuses a conversation that is empty, has an unknown role, or misplaces an attachment, a call or
/// a result.
void check_conversation(const Conversation& conversation);

/// For formats whose calls quern cannot read.
void refuse_tools(const Conversation& conversation);

/// The media of all attachments, in order.
std::vector<Medium> attached_media(const Conversation& conversation);

/// "image", "audio" or "video".
std::string_view medium_name(Medium medium);

/// "low", "medium" or "high". Formats have no level for `off`, which gives the lowest.
std::string_view effort_name(Reasoning reasoning);

/// Ascending, each once.
std::vector<TokenId> distinct(std::vector<TokenId> tokens);

}  // namespace quern
