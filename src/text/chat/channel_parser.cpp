// Gemma 4's replies: <|channel>thought\n...<channel|> and <|tool_call>...<tool_call|> around or
// among the words of the answer. Each tag is one token, so text that spells one stays text.
#include <algorithm>
#include <utility>

#include "text/chat/formats.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

constexpr std::string_view kOpenChannel = "<|channel>";
constexpr std::string_view kCloseChannel = "<channel|>";
constexpr std::string_view kOpenCall = "<|tool_call>";
constexpr std::string_view kCloseCall = "<tool_call|>";
constexpr std::string_view kName = "thought\n";
constexpr std::string_view kSpace = " \t\r\n";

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
    if (std::ranges::count(stop_tokens_, token) > 0) return {};
    const std::string_view bytes = tokenizer_.bytes(token);
    if (!tokenizer_.is_special(token)) return take(characters_.push(bytes));
    const bool channel_tag = !in_call_ && (bytes == kOpenChannel || bytes == kCloseChannel);
    if (!channel_tag && bytes != kOpenCall && bytes != kCloseCall) {
      return in_call_ ? take(bytes) : ReplyDelta{};  // a call's quotes are special tokens
    }
    ReplyDelta delta = finish();
    if (channel_tag) {
      in_channel_ = in_name_ = bytes == kOpenChannel;
    } else {
      in_call_ = bytes == kOpenCall;
    }
    return delta;
  }

  ReplyDelta finish() override {
    ReplyDelta delta = take(characters_.finish());
    held_.clear();
    in_name_ = false;
    in_words_ = false;
    return delta;
  }

 private:
  ReplyDelta take(std::string_view text) {
    if (!in_channel_ && !in_call_) return {.answer = std::string(text)};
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
  bool in_call_ = false;   // which may stand inside a channel
  bool in_name_ = false;   // the channel's name may still be coming
  bool in_words_ = false;  // this section has given some reasoning
  bool has_reasoned_ = false;
  Utf8Stream characters_;
  std::string held_;
};

}  // namespace

std::unique_ptr<ReplyParser> channel_parser(const Tokenizer& tokenizer,
                                            std::span<const TokenId> prompt,
                                            std::vector<TokenId> stop_tokens) {
  if (!tokenizer.find(kOpenChannel) || !tokenizer.find(kCloseChannel)) return nullptr;
  return std::make_unique<ChannelParser>(tokenizer, prompt, std::move(stop_tokens));
}

}  // namespace quern
