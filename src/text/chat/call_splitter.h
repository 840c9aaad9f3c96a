#pragma once

#include <memory>
#include <string_view>

#include "text/chat/dialect.h"

namespace quern {

/// Takes the calls that are written as JSON out of an answer.
class CallSplitter {
 public:
  virtual ~CallSplitter() = default;

  /// `text` is whole characters.
  virtual void push(std::string_view text, ReplyDelta& delta) = 0;
  /// Whether a token is for `push_tag`, and not text.
  virtual bool is_tag(TokenId /*token*/) const { return false; }
  virtual void push_tag(TokenId /*token*/, ReplyDelta& /*delta*/) {}
  /// Gives what was held back, and says whether the reply has calls.
  virtual bool finish(ReplyDelta& delta, bool cut_off) = 0;
};

/// Null unless the reply may call a tool.
std::unique_ptr<CallSplitter> call_splitter(const Dialect& dialect,
                                            const Conversation& conversation);

}  // namespace quern
