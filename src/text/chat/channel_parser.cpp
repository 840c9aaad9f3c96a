// Gemma 4's replies: <|channel>thought\n...<channel|> and <|tool_call>...<tool_call|> around or
// among the words of the answer. Each tag is one token, so text that spells one stays text.
#include <algorithm>
#include <utility>

#include "text/chat/call_syntax.h"
#include "text/chat/formats.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

constexpr std::string_view kOpenChannel = "<|channel>";
constexpr std::string_view kCloseChannel = "<channel|>";
constexpr std::string_view kOpenCall = "<|tool_call>";
constexpr std::string_view kCloseCall = "<tool_call|>";
constexpr std::string_view kQuote = "<|\"|>";
constexpr std::string_view kOpenResult = "<|tool_response>";
constexpr std::string_view kName = "thought\n";
constexpr std::string_view kSpace = " \t\r\n";

std::string with_quotes_spelled(std::string_view call) {
  std::string text;
  for (const char& c : call) text += c == kCallQuote ? kQuote : std::string_view(&c, 1);
  return text;
}

class ChannelParser final : public ReplyParser {
 public:
  ChannelParser(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                std::vector<TokenId> stop_tokens)
      : tokenizer_(tokenizer), stop_tokens_(std::move(stop_tokens)) {
    const auto tag = std::find_if(prompt.rbegin(), prompt.rend(),
                                  [&](TokenId token) { return tokenizer.is_special(token); });
    in_channel_ = tag != prompt.rend() && tokenizer.bytes(*tag) == kOpenChannel;
    in_name_ = in_channel_ && tag == prompt.rbegin();
  }

  ReplyDelta push(TokenId token) override {
    const std::string_view bytes = tokenizer_.bytes(token);
    const bool special = tokenizer_.is_special(token);
    if (std::ranges::count(stop_tokens_, token) > 0) {
      return {.awaits_results = special && bytes == kOpenResult};
    }
    if (!special) return take(characters_.push(bytes));
    const bool call_tag = !in_quotes_ && (bytes == kOpenCall || bytes == kCloseCall);
    if (call_ && !call_tag) {
      add_to_call(*call_, bytes);
      return {};
    }
    if (!call_tag && bytes != kOpenChannel && bytes != kCloseChannel) return {};
    ReplyDelta delta = finish();
    if (!call_tag) in_channel_ = in_name_ = bytes == kOpenChannel;
    if (bytes == kOpenCall) call_.emplace();
    return delta;
  }

  ReplyDelta finish() override {
    ReplyDelta delta = take(characters_.finish());
    if (call_) delta = read_call(*call_);
    call_.reset();
    held_.clear();
    in_quotes_ = in_name_ = in_words_ = false;
    return delta;
  }

 private:
  /// Inside a call, any special token but the quote stands for its spelling.
  void add_to_call(std::string& call, std::string_view special) {
    call += characters_.finish();
    if (special == kQuote) {
      call += kCallQuote;
      in_quotes_ = !in_quotes_;
    } else {
      call += special;
    }
  }

  ReplyDelta read_call(std::string_view text) {
    std::optional<ToolCall> call = parse_call(text);
    if (!call) return {.malformed_call = with_quotes_spelled(text)};
    return {.tool_calls = {{calls_++, std::move(call->name), std::move(call->arguments)}}};
  }

  ReplyDelta take(std::string_view text) {
    if (call_) {
      *call_ += text;
      return {};
    }
    if (!in_channel_) return {.answer = std::string(text)};
    held_ += text;
    if (in_name_) {
      if (held_.size() < kName.size() && kName.starts_with(held_)) return {};
      if (held_.starts_with(kName)) held_.erase(0, kName.size());
      in_name_ = false;
    }
    return {.reasoning = take_reasoning()};
  }

  /// Drops the white space at both ends of a section, and puts a blank line between sections.
  std::string take_reasoning() {
    if (!in_words_) held_.erase(0, held_.find_first_not_of(kSpace));
    const size_t end = held_.find_last_not_of(kSpace) + 1;
    if (end == 0) return {};
    std::string ready = has_reasoned_ && !in_words_ ? "\n\n" : "";
    ready.append(held_, 0, end);
    held_.erase(0, end);
    in_words_ = has_reasoned_ = true;
    return ready;
  }

  const Tokenizer& tokenizer_;
  std::vector<TokenId> stop_tokens_;
  bool in_channel_ = false;
  bool in_name_ = false;   // the channel's name may still be coming
  bool in_words_ = false;  // this section has given some reasoning
  bool has_reasoned_ = false;
  Utf8Stream characters_;
  std::string held_;
  std::optional<std::string> call_;  // so far; it may stand inside a channel
  bool in_quotes_ = false;
  int calls_ = 0;
};

}  // namespace

std::optional<TokenId> token_awaiting_results(const Tokenizer& tokenizer) {
  for (const std::string_view tag : {kOpenChannel, kCloseChannel, kOpenCall, kCloseCall, kQuote}) {
    if (!tokenizer.find(tag)) return std::nullopt;
  }
  return tokenizer.find(kOpenResult);
}

std::unique_ptr<ReplyParser> channel_parser(const Tokenizer& tokenizer,
                                            std::span<const TokenId> prompt,
                                            std::vector<TokenId> stop_tokens) {
  if (!tokenizer.find(kOpenChannel) || !tokenizer.find(kCloseChannel)) return nullptr;
  return std::make_unique<ChannelParser>(tokenizer, prompt, std::move(stop_tokens));
}

}  // namespace quern
