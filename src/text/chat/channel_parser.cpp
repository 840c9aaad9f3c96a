// Gemma 4's replies: <|channel>thought\n...<channel|> and <|tool_call>...<tool_call|> around or
// among the words of the answer. Each tag is one token, so text that spells one stays text.
#include <algorithm>
#include <utility>

#include "text/chat/call_reader.h"
#include "text/chat/formats.h"
#include "text/chat/spaces.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

constexpr std::string_view kName = "thought\n";

class ChannelParser final : public ReplyParser {
 public:
  ChannelParser(const Tokenizer& tokenizer, const Dialect& dialect,
                const Conversation& conversation, std::span<const TokenId> prompt)
      : tokenizer_(tokenizer),
        stop_tokens_(dialect.stop_tokens),
        in_channel_(channel_of(tokenizer, prompt) == Thinking::opened),
        in_name_(in_channel_ && tokenizer.is_special(prompt.back())),
        calls_(conversation.tool_use.streamed) {}

  ReplyDelta push(TokenId token) override {
    const std::string_view bytes = tokenizer_.bytes(token);
    const bool special = tokenizer_.is_special(token);
    ReplyDelta delta;
    if (std::ranges::count(stop_tokens_, token) > 0) {
      end_section(delta, false);
      delta.awaits_results = bytes == kGemma4Result && calls_.count() > 0;
      return delta;
    }
    const bool was_reasoning = is_reasoning();
    if (special) {
      take_special(bytes, delta);
    } else {
      take(characters_.push(bytes), delta);
    }
    delta.reasoning_token = (was_reasoning || is_reasoning()) && !calls_.is_open();
    return delta;
  }

  ReplyDelta finish() override {
    ReplyDelta delta;
    end_section(delta, true);
    return delta;
  }

  bool is_reasoning() const override { return in_channel_ && !calls_.is_open(); }

 private:
  void take_special(std::string_view tag, ReplyDelta& delta) {
    if (!calls_.in_string() && (tag == kGemma4OpenCall || tag == kGemma4CloseCall)) {
      end_section(delta, false);
      if (tag == kGemma4OpenCall) calls_.open(gemma4_call_reader());
    } else if (calls_.is_open()) {
      // Inside a call, any special token but the quote stands for its spelling.
      calls_.write(characters_.finish(), delta);
      calls_.write(tag == kCallQuoteSpelling ? std::string_view(&kCallQuote, 1) : tag, delta);
    } else if (tag == kOpenChannel || tag == kCloseChannel) {
      end_section(delta, false);
      in_channel_ = in_name_ = tag == kOpenChannel;
    }
  }

  void end_section(ReplyDelta& delta, bool cut_off) {
    take(characters_.finish(), delta);
    calls_.close(delta, cut_off);
    held_.clear();
    in_name_ = in_words_ = false;
  }

  void take(std::string_view text, ReplyDelta& delta) {
    if (calls_.is_open()) return calls_.write(text, delta);
    (in_channel_ ? held_ : delta.answer) += text;
    if (in_name_) {
      if (held_.size() < kName.size() && kName.starts_with(held_)) return;
      if (held_.starts_with(kName)) held_.erase(0, kName.size());
      in_name_ = false;
    }
    delta.reasoning += take_reasoning();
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
  bool in_channel_;
  bool in_name_;           // the channel's name may still be coming
  bool in_words_ = false;  // this section has given some reasoning
  bool has_reasoned_ = false;
  Utf8Stream characters_;
  std::string held_;
  CallStream calls_;  // one may stand inside a channel
};

}  // namespace

std::unique_ptr<ReplyParser> channel_parser(const Tokenizer& tokenizer, const Dialect& dialect,
                                            const Conversation& conversation,
                                            std::span<const TokenId> prompt) {
  if (!tokenizer.find(kOpenChannel) || !tokenizer.find(kCloseChannel)) return nullptr;
  return std::make_unique<ChannelParser>(tokenizer, dialect, conversation, prompt);
}

}  // namespace quern
