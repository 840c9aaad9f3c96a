#include "text/chat/call_splitter.h"

#include <algorithm>
#include <utility>

#include "text/chat/call_reader.h"
#include "text/chat/spaces.h"
#include "text/chat/tools.h"

namespace quern {
namespace {

/// The white space before a call is dropped, and so is that at the end of a reply with calls.
class TaggedCalls final : public CallSplitter {
 public:
  TaggedCalls(std::optional<CallTags> tags, const Conversation& conversation)
      : tags_(tags),
        answers_in_json_(conversation.response_format &&
                         conversation.tool_use.choice != ToolChoice::required),
        in_json_(answers_in_json_ && conversation.continues_last),
        calls_(conversation.tool_use.streamed) {}

  void push(std::string_view text, ReplyDelta& delta) override {
    held_ += text;
    while (calls_.is_open() ? pass_call(delta) : pass_answer(delta)) {
    }
  }

  bool is_tag(TokenId token) const override {
    return tags_ && (token == tags_->open || token == tags_->close);
  }

  void push_tag(TokenId token, ReplyDelta& delta) override {
    const bool opens = token == tags_->open;
    if (calls_.in_string()) return calls_.write(opens ? kOpenCall : kCloseCall, delta);
    calls_.close(delta);
    if (!opens) return;
    held_.clear();
    calls_.open(json_call_reader());
  }

  bool finish(ReplyDelta& delta, bool cut_off) override {
    const std::string held = std::exchange(held_, {});
    if (calls_.is_open()) {
      calls_.close(delta, cut_off);  // what is held is the start of the closing tag
    } else {
      delta.answer += calls_.count() > 0 ? trim_end(held) : held;
    }
    return calls_.count() > 0;
  }

 private:
  /// These pass on what cannot be part of a spelled tag, and say whether they have met a whole one.
  bool pass_answer(ReplyDelta& delta) {
    const std::string_view start = trim_start(held_);
    in_json_ |= answers_in_json_ && !start.empty() && !start.starts_with('<');
    const size_t tag = find_tag(kOpenCall);
    const std::string_view ready = trim_end(std::string_view(held_).substr(0, tag));
    delta.answer += ready;
    const bool is_whole = std::string_view(held_).substr(tag).starts_with(kOpenCall);
    held_.erase(0, is_whole ? tag + kOpenCall.size() : ready.size());
    if (is_whole) calls_.open(json_call_reader());
    return is_whole;
  }

  bool pass_call(ReplyDelta& delta) {
    const size_t tag = find_tag(kCloseCall);
    calls_.write(std::string_view(held_).substr(0, tag), delta);
    held_.erase(0, tag);
    if (!held_.starts_with(kCloseCall)) return false;
    held_.erase(0, kCloseCall.size());
    if (calls_.in_string()) {
      calls_.write(kCloseCall, delta);
    } else {
      calls_.close(delta);
    }
    return true;
  }

  size_t find_tag(std::string_view tag) const {
    return tags_ || in_json_ ? held_.size() : possible_tag(held_, tag);
  }

  std::optional<CallTags> tags_;
  bool answers_in_json_;
  bool in_json_;  // whose strings may spell a tag
  CallStream calls_;
  std::string held_;
};

/// No tag sets the call apart, so an answer may be any other JSON.
class Llama3Call final : public CallSplitter {
 public:
  Llama3Call(std::span<const Function> functions, bool streamed) : call_(streamed) {
    for (const Function& function : functions) {
      std::ranges::move(llama3_call_heads(function.name), std::back_inserter(heads_));
    }
  }

  void push(std::string_view text, ReplyDelta& delta) override {
    held_ += text;
    std::erase_if(heads_, [&](const std::string& head) {
      return !head.starts_with(held_) && !held_.starts_with(head);
    });
    if (std::ranges::any_of(heads_, [&](const auto& head) { return held_.starts_with(head); })) {
      heads_.clear();
      call_.open(json_call_reader());
    }
    if (!heads_.empty()) return;
    if (call_.is_open()) {
      call_.write(held_, delta);
    } else {
      delta.answer += held_;
    }
    held_.clear();
  }

  bool finish(ReplyDelta& delta, bool cut_off) override {
    delta.answer += std::exchange(held_, {});
    call_.close(delta, cut_off);
    return call_.count() > 0;
  }

 private:
  std::vector<std::string> heads_;  // those that the answer may still begin with
  CallStream call_;
  std::string held_;
};

}  // namespace

std::unique_ptr<CallSplitter> call_splitter(const Dialect& dialect,
                                            const Conversation& conversation) {
  if (!may_call(conversation)) return nullptr;
  if (dialect.calls != CallSyntax::llama3) {
    return std::make_unique<TaggedCalls>(dialect.tags, conversation);
  }
  return std::make_unique<Llama3Call>(callable_functions(conversation),
                                      conversation.tool_use.streamed);
}

}  // namespace quern
