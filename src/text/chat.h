// Conversations to prompts, and generated tokens back to reasoning, an answer and tool calls.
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

/// A function that the model may call.
struct Tool {
  std::string function;  // a JSON object: its name, and perhaps a description and parameters
};

/// Reads a JSON list of functions, each bare or as {"type": "function", "function": {...}}.
/// `source` names the text in errors.
std::vector<Tool> parse_tools(std::string_view json, std::string_view source);

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object
  std::string id;         // what its result refers to; a parser leaves it to the caller
};

struct Message {
  std::string role;  // "system", "user", "assistant" or "tool"
  std::string content;
  std::string reasoning;
  std::vector<Attachment> attachments;  // in order
  std::vector<ToolCall> tool_calls;     // an assistant's; their results must follow it
  std::string tool_call_id;             // a tool's: the call that its content is the result of

  /// Puts an attachment after all that the message holds so far.
  void attach(Medium medium) { attachments.push_back({medium, content.size()}); }
};

enum class Reasoning : uint8_t { off, low, medium, high };

struct Conversation {
  std::vector<Message> messages;
  std::optional<Reasoning> reasoning;  // the model's own default unless given
  std::vector<Tool> tools;
};

/// A call, or more of one. Its first delta has the whole name, and later ones have none.
struct ToolCallDelta {
  int index = 0;  // among the reply's calls, with no gaps
  std::string name;
  std::string arguments;  // the next piece of their JSON
};

/// Adds a delta to the calls of its reply.
void append(std::vector<ToolCall>& calls, const ToolCallDelta& delta);

/// What one token adds to a reply: whole UTF-8 characters, often none.
struct ReplyDelta {
  std::string reasoning;
  std::string answer;
  std::vector<ToolCallDelta> tool_calls;
  std::optional<std::string>
      malformed_call;  // the text of a call that cannot be read, or was cut off
  bool awaits_results =
      false;  // the token stops the turn to let tools answer, rather than ending it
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
