// Replies of the form <think>reasoning</think>answer. It works on text, because some vocabularies
// have a token for each tag and others spell it with several.
#include <algorithm>
#include <utility>

#include "text/chat/call_splitter.h"
#include "text/chat/formats.h"
#include "text/chat/spaces.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

class ThinkParser final : public ReplyParser {
 public:
  ThinkParser(const Tokenizer& tokenizer, const Dialect& dialect, const Conversation& conversation,
              std::span<const TokenId> prompt)
      : tokenizer_(tokenizer),
        stop_tokens_(dialect.stop_tokens),
        calls_(call_splitter(dialect, conversation)),
        state_(conversation.continues_last ? State::answer : State::undecided),
        drops_space_(tokenizer.adds_leading_space() && !conversation.continues_last) {
    if (think_tag_of(tokenizer, prompt) == Thinking::opened) state_ = State::after_open;
  }

  ReplyDelta push(TokenId token) override {
    if (std::ranges::count(stop_tokens_, token) > 0) return end(false);
    const bool was_reasoning = is_reasoning();
    if (calls_ && calls_->is_tag(token) && !was_reasoning) return push_tag(token);
    ReplyDelta delta;
    if (!is_hidden(token)) {
      std::string_view bytes = tokenizer_.bytes(token);
      if (std::exchange(drops_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);
      take(characters_.push(bytes), delta);
    }
    delta.reasoning_token = was_reasoning || is_reasoning();
    return delta;
  }

  ReplyDelta finish() override { return end(true); }

  bool is_reasoning() const override {
    return state_ == State::after_open || state_ == State::reasoning;
  }

 private:
  // A reply only ever moves down this list.
  enum class State : uint8_t { undecided, after_open, reasoning, after_close, answer };

  bool is_hidden(TokenId token) const {
    if (!tokenizer_.is_special(token)) return false;
    if (state_ == State::undecided) return tokenizer_.bytes(token) != kOpenThink;
    return !is_reasoning() || tokenizer_.bytes(token) != kCloseThink;
  }

  ReplyDelta push_tag(TokenId token) {
    ReplyDelta delta = release();
    state_ = State::answer;
    calls_->push_tag(token, delta);
    return delta;
  }

  ReplyDelta end(bool cut_off) {
    ReplyDelta delta = release();
    if (calls_) delta.awaits_results = calls_->finish(delta, cut_off) && !cut_off;
    return delta;
  }

  /// Gives all that is held back.
  ReplyDelta release() {
    ReplyDelta delta;
    take(characters_.finish(), delta);
    if (state_ == State::undecided) give_answer(delta);
    if (state_ == State::reasoning) delta.reasoning += trim_end(held_);
    held_.clear();
    return delta;
  }

  void take(std::string_view text, ReplyDelta& delta) {
    held_ += text;
    if (state_ == State::undecided) look_for_open();
    if (state_ == State::after_open) skip_to_reasoning();
    if (state_ == State::reasoning) delta.reasoning = take_reasoning();
    if (state_ == State::after_close) skip_to_answer();
    if (state_ == State::answer) give_answer(delta);
  }

  void give_answer(ReplyDelta& delta) {
    if (calls_) {
      calls_->push(held_, delta);
    } else {
      delta.answer += held_;
    }
    held_.clear();
  }

  /// Only a tag at the very start counts, so that an answer may talk about <think>.
  void look_for_open() {
    const size_t space = leading_space(held_);
    const std::string_view start = std::string_view(held_).substr(space, kOpenThink.size());
    if (start == kOpenThink) {
      held_.erase(0, space + kOpenThink.size());
      state_ = State::after_open;
    } else if (!kOpenThink.starts_with(start)) {
      state_ = State::answer;
    }
  }

  void skip_to_reasoning() {
    held_.erase(0, leading_space(held_));
    if (!held_.empty()) state_ = State::reasoning;
  }

  /// Holds back what may turn out to be the closing tag, and the white space before it.
  std::string take_reasoning() {
    const size_t close = possible_tag(held_, kCloseThink);
    std::string ready(trim_end(std::string_view(held_).substr(0, close)));
    const bool closed = std::string_view(held_).substr(close).starts_with(kCloseThink);
    held_.erase(0, closed ? close + kCloseThink.size() : ready.size());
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
  std::unique_ptr<CallSplitter> calls_;
  State state_;
  bool drops_space_;
  Utf8Stream characters_;
  std::string held_;
};

}  // namespace

std::unique_ptr<ReplyParser> think_parser(const Tokenizer& tokenizer, const Dialect& dialect,
                                          const Conversation& conversation,
                                          std::span<const TokenId> prompt) {
  return std::make_unique<ThinkParser>(tokenizer, dialect, conversation, prompt);
}

}  // namespace quern
