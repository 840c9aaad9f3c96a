#include "text/chat/call_reader.h"

#include <utility>

#include "base/json_escape.h"
#include "text/chat/spaces.h"
#include "text/chat/tools.h"
#include "text/grammar/json_input.h"
#include "text/tokenizer/utf8.h"

namespace quern {
namespace {

/// Rewrites the arguments as JSON, and leaves it to a JSON parser to say whether they are sound.
class Gemma4CallReader final : public CallReader {
 public:
  void push(char byte) override {
    constexpr std::string_view kDelimiters = "{}[],\xFF";
    if (in_string_) {
      in_string_ = byte != kCallQuote;
      call_.arguments += in_string_ ? json_escaped({&byte, 1}) : "\"";
    } else if (kDelimiters.find(byte) == std::string_view::npos) {
      word_ += byte;
    } else {
      end_word();
      delimit(byte);
    }
  }

  bool finish() override {
    return !broken_ && trimmed(word_).empty() && grammar::is_json(call_.arguments);
  }

  bool in_string() const override { return in_string_; }
  const ToolCall& call() const override { return call_; }

 private:
  void end_word() {
    const std::string whole = std::exchange(word_, {});
    std::string_view word = trimmed(whole);
    broken_ |= word.find('"') != std::string_view::npos;  // a mistake, and not a name
    if (call_.arguments.empty()) return take_name(word);
    if (expects_key_ && !word.empty()) {
      // When the value starts with a delimiter, all before it is the key, as in xml:lang:[...].
      const size_t colon = word.ends_with(':') ? word.size() - 1 : word.find(':');
      broken_ |= colon == 0 || colon == std::string_view::npos;
      call_.arguments += '"' + json_escaped(trimmed(word.substr(0, colon))) + '"';
      word.remove_prefix(std::min(colon, word.size()));
    }
    if (word.starts_with(':')) {
      call_.arguments += ':';
      word = trimmed(word.substr(1));
    }
    call_.arguments += word;  // a number keeps its digits, however many
  }

  void take_name(std::string_view head) {
    constexpr std::string_view kLead = "call:";
    if (head.starts_with(kLead) && !broken_) call_.name = trimmed(head.substr(kLead.size()));
    broken_ = call_.name.empty();
  }

  void delimit(char delimiter) {
    if (call_.arguments.empty() && delimiter != '{') {
      broken_ = true;
      call_.name.clear();
    }
    if (delimiter == '{' || delimiter == '[') open_ += delimiter;
    if ((delimiter == '}' || delimiter == ']') && !open_.empty()) open_.pop_back();
    in_string_ = delimiter == kCallQuote;
    expects_key_ = (delimiter == '{' || delimiter == ',') && open_.ends_with('{');
    call_.arguments += in_string_ ? '"' : delimiter;
  }

  ToolCall call_;
  std::string word_;  // since the last delimiter
  std::string open_;  // brackets
  bool expects_key_ = false;
  bool in_string_ = false;
  bool broken_ = false;
};

/// Passes the arguments on as the model writes them.
class JsonCallReader final : public CallReader {
 public:
  /// Without a name, the text holds one, in an object around the arguments.
  explicit JsonCallReader(std::string name)
      : name_(std::move(name)), outer_depth_(name_.empty() ? 1 : 0) {}

  void push(char byte) override {
    const bool opens_object = !in_string_ && byte == '{';
    if (opens_object && depth_ == outer_depth_ && !std::exchange(has_opened_, true)) begin();
    text_ += byte;
    if (in_arguments_) call_.arguments += byte;
    follow(byte);
    in_arguments_ &= depth_ > outer_depth_;
  }

  bool finish() override {
    if (!call_.name.empty()) return grammar::is_json(text_);
    if (outer_depth_ > 0) call_ = read_call(text_).value_or(ToolCall{});  // the name came last
    return !call_.name.empty();
  }

  bool in_string() const override { return in_string_; }
  const ToolCall& call() const override { return call_; }

 private:
  void begin() {
    if (outer_depth_ > 0) {
      call_.name = read_call(text_ + "{}}").value_or(ToolCall{}).name;
    } else if (trimmed(text_).empty()) {
      call_.name = name_;
    }
    in_arguments_ = !call_.name.empty();
  }

  void follow(char byte) {
    if (std::exchange(escaped_, false)) return;
    if (byte == '"') in_string_ = !in_string_;
    if (in_string_) {
      escaped_ = byte == '\\';
    } else {
      depth_ += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
  }

  std::string name_;
  int outer_depth_;
  ToolCall call_;
  std::string text_;
  int depth_ = 0;
  bool has_opened_ = false;
  bool in_arguments_ = false;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace

std::unique_ptr<CallReader> gemma4_call_reader() {
  return std::make_unique<Gemma4CallReader>();
}

std::unique_ptr<CallReader> json_call_reader() {
  return std::make_unique<JsonCallReader>("");
}

std::unique_ptr<CallReader> arguments_reader(std::string name) {
  return std::make_unique<JsonCallReader>(std::move(name));
}

void CallStream::open(std::unique_ptr<CallReader> reader) {
  reader_ = std::move(reader);
  text_.clear();
  sent_ = 0;
}

void CallStream::write(std::string_view text, ReplyDelta& delta) {
  text_ += text;
  for (const char byte : text) reader_->push(byte);
  if (streamed_) send(delta);
}

void CallStream::close(ReplyDelta& delta, bool cut_off) {
  if (!reader_) return;
  if (reader_->finish()) {
    send(delta);
  } else if (!cut_off || sent_ == 0) {
    delta.malformed_call = delta.malformed_call.value_or("") +
                           tokenizer::replace_all(text_, {&kCallQuote, 1}, kCallQuoteSpelling);
  }
  reader_.reset();
}

void CallStream::send(ReplyDelta& delta) {
  const ToolCall& call = reader_->call();
  if (call.name.empty() || call.arguments.size() == sent_) return;
  if (sent_ == 0) {
    delta.tool_calls.push_back({count_++, call.name});
  } else if (delta.tool_calls.empty()) {
    delta.tool_calls.push_back({count_ - 1});
  }
  delta.tool_calls.back().arguments.append(call.arguments, sent_);
  sent_ = call.arguments.size();
}

}  // namespace quern
