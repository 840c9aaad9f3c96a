// Conversations to prompts, and generated tokens back to reasoning and an answer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text_assets.h"
#include "text/tokenizer.h"

namespace quern {

enum class Medium : uint8_t { image, audio, video };

/// The spelling of the one token that stands for a picture, a clip or a video in a prompt.
std::string_view placeholder_spelling(Medium medium);

/// Where a picture, a clip or a video stands among a message's text.
struct Attachment {
  Medium medium;
  size_t offset = 0;  // in bytes of the message's content
};

struct Message {
  std::string role;  // "system", "user" or "assistant"
  std::string content;
  std::string reasoning;
  std::vector<Attachment> attachments;  // in order

  /// Puts an attachment after all that the message holds so far.
  void attach(Medium medium) { attachments.push_back({medium, content.size()}); }
};

enum class Reasoning : uint8_t { off, low, medium, high };

struct Conversation {
  std::vector<Message> messages;
  std::optional<Reasoning> reasoning;  // the model's own default unless given
};

/// What one token adds to a reply: whole UTF-8 characters, often none.
struct ReplyDelta {
  std::string reasoning;
  std::string answer;
};

class ReplyParser {
 public:
  virtual ~ReplyParser() = default;
  /// Takes every generated token, the stop token included.
  virtual ReplyDelta push(TokenId token) = 0;
  /// Gives what was held back. Reasoning that was cut off stays reasoning.
  virtual ReplyDelta finish() = 0;
};

class ChatFormat {
 public:
  virtual ~ChatFormat() = default;
  /// The prompt for the assistant's next turn, with one placeholder for each attachment, in order.
  virtual std::vector<TokenId> render(const Conversation& conversation) const = 0;
  /// A parser for what follows `prompt`, which may already have opened the reasoning.
  virtual std::unique_ptr<ReplyParser> parser(std::span<const TokenId> prompt) const = 0;
  /// The tokens that end a turn.
  virtual std::vector<TokenId> stop_tokens() const = 0;
};

/// Harmony where the vocabulary has its tokens, otherwise the checkpoint's template. Null when
/// there is neither. `tokenizer` must outlive the result.
std::unique_ptr<ChatFormat> load_chat_format(const TextAssets& assets, const Tokenizer& tokenizer);

/// For prompts without a template: everything but special tokens is the answer.
std::unique_ptr<ReplyParser> plain_parser(const Tokenizer& tokenizer);

}  // namespace quern
