// Replies of the form <think>reasoning</think>answer. It works on text, because some vocabularies
// have a token for each tag and others spell it with several.
#include <algorithm>
#include <utility>

#include "text/chat/formats.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

constexpr std::string_view kOpen = "<think>";
constexpr std::string_view kClose = "</think>";
constexpr std::string_view kSpace = " \t\r\n";

size_t leading_space(std::string_view text) {
  return std::min(text.find_first_not_of(kSpace), text.size());
}

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Where the closing tag begins, or may once more text has come.
size_t possible_close(std::string_view text) {
  if (const size_t whole = text.find(kClose); whole != std::string_view::npos) return whole;
  const size_t last = std::min(text.rfind('<'), text.size());
  return kClose.starts_with(text.substr(last)) ? last : text.size();
}

bool opens_reasoning(const Tokenizer& tokenizer, std::span<const TokenId> prompt) {
  std::string tail;
  for (size_t i = prompt.size(); i > 0 && trim_end(tail).size() < kOpen.size(); --i) {
    tail.insert(0, tokenizer.bytes(prompt[i - 1]));
  }
  return trim_end(tail).ends_with(kOpen);
}

class ThinkParser final : public ReplyParser {
 public:
  ThinkParser(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
              std::vector<TokenId> stop_tokens)
      : tokenizer_(tokenizer),
        stop_tokens_(std::move(stop_tokens)),
        state_(opens_reasoning(tokenizer, prompt) ? State::after_open : State::undecided),
        drops_space_(tokenizer.adds_leading_space()) {}

  ReplyDelta push(TokenId token) override {
    std::string_view bytes = tokenizer_.bytes(token);
    if (is_hidden(token)) return {};
    if (std::exchange(drops_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);
    return take(characters_.push(bytes));
  }

  ReplyDelta finish() override {
    ReplyDelta delta = take(characters_.finish());
    if (state_ == State::undecided) delta.answer += held_;
    if (state_ == State::reasoning) delta.reasoning += trim_end(held_);
    held_.clear();
    return delta;
  }

 private:
  // A reply only ever moves down this list.
  enum class State : uint8_t { undecided, after_open, reasoning, after_close, answer };

  bool is_hidden(TokenId token) const {
    if (std::ranges::count(stop_tokens_, token) > 0) return true;
    if (!tokenizer_.is_special(token)) return false;
    if (state_ == State::undecided) return tokenizer_.bytes(token) != kOpen;
    return state_ > State::reasoning || tokenizer_.bytes(token) != kClose;
  }

  ReplyDelta take(std::string_view text) {
    held_ += text;
    ReplyDelta delta;
    if (state_ == State::undecided) look_for_open();
    if (state_ == State::after_open) skip_to_reasoning();
    if (state_ == State::reasoning) delta.reasoning = take_reasoning();
    if (state_ == State::after_close) skip_to_answer();
    if (state_ == State::answer) delta.answer = std::exchange(held_, {});
    return delta;
  }

  /// Only a tag at the very start counts, so that an answer may talk about <think>.
  void look_for_open() {
    const size_t space = leading_space(held_);
    const std::string_view start = std::string_view(held_).substr(space, kOpen.size());
    if (start == kOpen) {
      held_.erase(0, space + kOpen.size());
      state_ = State::after_open;
    } else if (!kOpen.starts_with(start)) {
      state_ = State::answer;
    }
  }

  void skip_to_reasoning() {
    held_.erase(0, leading_space(held_));
    if (!held_.empty()) state_ = State::reasoning;
  }

  /// Holds back what may turn out to be the closing tag, and the white space before it.
  std::string take_reasoning() {
    const size_t close = possible_close(held_);
    std::string ready(trim_end(std::string_view(held_).substr(0, close)));
    const bool closed = std::string_view(held_).substr(close).starts_with(kClose);
    held_.erase(0, closed ? close + kClose.size() : ready.size());
    if (closed) state_ = State::after_close;
    return ready;
  }

  /// Drops blank lines, but not the indentation of the answer's first line.
  void skip_to_answer() {
    const size_t space = leading_space(held_);
    if (space == held_.size()) return;
    const size_t newline = held_.rfind('\n', space);
    held_.erase(0, newline == std::string::npos ? space : newline + 1);
    state_ = State::answer;
  }

  const Tokenizer& tokenizer_;
  std::vector<TokenId> stop_tokens_;
  State state_;
  bool drops_space_;
  Utf8Stream characters_;
  std::string held_;
};

}  // namespace

std::unique_ptr<ReplyParser> think_parser(const Tokenizer& tokenizer,
                                          std::span<const TokenId> prompt,
                                          std::vector<TokenId> stop_tokens) {
  return std::make_unique<ThinkParser>(tokenizer, prompt, std::move(stop_tokens));
}

}  // namespace quern
