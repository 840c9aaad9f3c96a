// The text of a tool call, read as it is generated.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/chat.h"

namespace quern {

class CallReader {
 public:
  virtual ~CallReader() = default;

  virtual void push(char byte) = 0;
  /// Takes the end of the text, and says whether all of it was one call.
  virtual bool finish() = 0;
  /// Inside a string, a tag is only text.
  virtual bool in_string() const = 0;
  /// The call as far as it is known: no name until its arguments begin, and those only ever grow.
  virtual const ToolCall& call() const = 0;
};

/// Stands for Gemma 4's quote token in the text of a call. No UTF-8 holds it.
constexpr char kCallQuote = '\xFF';
constexpr std::string_view kCallQuoteSpelling = "<|\"|>";

/// For call:NAME{key:value,...}. Keys are bare, strings stand between quote tokens with no escapes,
/// and the other values are JSON's.
std::unique_ptr<CallReader> gemma4_call_reader();
/// For {"name": NAME, "arguments": {...}}. Llama 3 has "parameters" for "arguments".
std::unique_ptr<CallReader> json_call_reader();
/// For the arguments alone.
std::unique_ptr<CallReader> arguments_reader(std::string name);

/// Numbers the calls of one reply, and turns them into deltas.
class CallStream {
 public:
  explicit CallStream(bool streamed) : streamed_(streamed) {}

  bool is_open() const { return reader_ != nullptr; }
  bool in_string() const { return reader_ && reader_->in_string(); }
  int count() const { return count_; }

  void open(std::unique_ptr<CallReader> reader);
  /// `text` is whole characters.
  void write(std::string_view text, ReplyDelta& delta);
  /// Ends the open call, if there is one. It is `cut_off` unless the model ended it.
  void close(ReplyDelta& delta, bool cut_off = false);

 private:
  void send(ReplyDelta& delta);

  bool streamed_;
  int count_ = 0;
  std::unique_ptr<CallReader> reader_;
  std::string text_;
  size_t sent_ = 0;  // bytes of the open call's arguments
};

}  // namespace quern
