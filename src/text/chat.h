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
#include "text/constraint.h"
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
  bool strict = false;   // a keyword of its parameters that cannot be enforced is an error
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
  std::string role;  // "system" or "developer" (anywhere), "user", "assistant" or "tool"
  std::string content;
  std::string reasoning;
  std::vector<Attachment> attachments;  // in order
  std::vector<ToolCall> tool_calls;     // an assistant's; their results must follow it
  std::string tool_call_id;             // a tool's: the call that its content is the result of
  std::string name;                     // of its author, if given; a tool's is that of its call

  /// Puts an attachment after all that the message holds so far.
  void attach(Medium medium) { attachments.push_back({medium, content.size()}); }
};

enum class Reasoning : uint8_t { off, low, medium, high };

enum class ToolChoice : uint8_t { automatic, none, required };

/// How the next reply may use the tools.
struct ToolUse {
  ToolChoice choice = ToolChoice::automatic;
  std::string name;      // with `required`: if given, the reply is one call of this tool
  bool parallel = true;  // the reply may hold several calls
  /// Give a call's arguments as they are written, rather than whole once they are known to be well
  /// formed. It relies on the grammar. A call that is cut off is left with part of its arguments.
  bool streamed = false;
};

/// An answer that must be JSON. The reasoning stays free, and the reply may call a tool instead.
struct ResponseFormat {
  std::string schema = R"({"type":"object"})";  // a JSON schema
  bool strict = false;                          // a keyword that cannot be enforced is an error
  std::string name = "response";                // for formats whose prompt states the schema
  std::string description;  // what the answer is for; it reaches every format's prompt
};

struct Conversation {
  std::vector<Message> messages;
  std::optional<Reasoning> reasoning;  // the model's own default unless given
  std::vector<Tool> tools;
  ToolUse tool_use;
  std::optional<ResponseFormat> response_format;
  std::string template_arguments;  // if given, a JSON object of more variables for the template
  /// The last message is the assistant's, and the reply is what follows its content.
  bool continues_last = false;
  std::optional<int> reasoning_budget;  // in tokens; the reasoning is closed after so many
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
  /// The text of a call that cannot be read, or was cut off. An API returns it after `answer`.
  std::optional<std::string> malformed_call;
  bool awaits_results = false;   // the token stops the turn to let tools answer
  bool reasoning_token = false;  // the token counts as reasoning, even if it adds no text yet
};

class ReplyParser {
 public:
  virtual ~ReplyParser() = default;
  /// Takes every generated token, the stop token included.
  virtual ReplyDelta push(TokenId token) = 0;
  /// Gives what was held back. Reasoning that was cut off stays reasoning.
  virtual ReplyDelta finish() = 0;
  /// Whether the next token would fall within the reasoning.
  virtual bool is_reasoning() const { return false; }
};

/// How a reply is made to leave its reasoning.
struct ReasoningExit {
  std::vector<TokenId> closing;
  /// If given, it closes any later reasoning, and leaves no way back.
  std::vector<TokenId> last_closing;
  std::optional<TokenId> reopening;  // forbidden once the reasoning has been closed
};

/// Immutable, so threads can share one.
class ChatFormat {
 public:
  virtual ~ChatFormat() = default;
  /// The prompt for the assistant's next turn, with one placeholder for each attachment, in order.
  virtual std::vector<TokenId> render(const Conversation& conversation) const = 0;
  /// The same prompt as text, with its special tokens spelled out.
  virtual std::string render_text(const Conversation& conversation) const = 0;
  /// A parser for one reply. `prompt` is the conversation's, with or without its media expanded.
  /// Neither need outlive the result.
  virtual std::unique_ptr<ReplyParser> parser(const Conversation& conversation,
                                              std::span<const TokenId> prompt) const = 0;
  /// Compiles the tools, the choice among them and the response format, once for all samples. Null
  /// when any reply will do. The tokenizer must outlive the result.
  virtual std::shared_ptr<const Grammar> grammar(const Conversation& conversation,
                                                 std::span<const TokenId> prompt) const = 0;
  virtual ReasoningExit reasoning_exit(const Conversation& conversation) const = 0;
  /// The tokens that end a turn.
  virtual std::vector<TokenId> stop_tokens() const = 0;
};

/// Harmony where the vocabulary has its tokens, otherwise the checkpoint's template. Null when
/// there is neither. `tokenizer` must outlive the result.
std::unique_ptr<ChatFormat> load_chat_format(const TextAssets& assets, const Tokenizer& tokenizer);

/// For prompts without a template: everything but special tokens is the answer.
std::unique_ptr<ReplyParser> plain_parser(const Tokenizer& tokenizer);

}  // namespace quern
