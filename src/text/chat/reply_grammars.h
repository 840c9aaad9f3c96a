// What each format's replies must look like: free reasoning, and then an answer or calls. Each
// grammar allows only what its format's parser reads that way.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "text/chat/dialect.h"
#include "text/chat/harmony.h"

namespace quern {
namespace grammar {
class TokenIndex;
}

/// Indexing a vocabulary takes a tenth of a second, which most chats need not spend.
class LazyTokenIndex {
 public:
  LazyTokenIndex(const Tokenizer& tokenizer, std::vector<TokenId> marks)
      : tokenizer_(tokenizer), marks_(std::move(marks)) {}

  std::shared_ptr<const grammar::TokenIndex> get() const;

 private:
  const Tokenizer& tokenizer_;
  std::vector<TokenId> marks_;
  mutable std::once_flag once_;
  mutable std::shared_ptr<const grammar::TokenIndex> index_;
};

std::shared_ptr<const Grammar> harmony_grammar(const Conversation& conversation,
                                               HarmonyOpening opening, const HarmonyTokens& tokens,
                                               const LazyTokenIndex& index);

std::shared_ptr<const Grammar> gemma4_grammar(const Conversation& conversation, Thinking thinking,
                                              const Gemma4Tokens& tokens,
                                              std::vector<TokenId> stop_tokens,
                                              const LazyTokenIndex& index);

std::shared_ptr<const Grammar> think_grammar(const Conversation& conversation, Thinking thinking,
                                             const Dialect& dialect, const Tokenizer& tokenizer,
                                             const LazyTokenIndex& index);

}  // namespace quern
