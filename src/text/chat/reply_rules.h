// The parts of which every format's grammar is made.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "text/chat/tools.h"
#include "text/grammar/token_grammar.h"
#include "text/grammar/value_rules.h"

namespace quern {

using grammar::Node;

/// Any text, and the ways out of it.
struct FreeText {
  std::map<TokenId, Node> marks;
  std::string_view tag;  // if given, spelling it leads to `after_tag`; its only < is its first byte
  Node after_tag = 0;
  bool may_stop = false;
  bool takes_any_token =
      false;  // so it needs no mask; marks that lead nowhere else are passed over
};

class ReplyRules : public grammar::Rules {
 public:
  /// `stop_tokens` are those that end an answer. `quote` is for Gemma 4's arguments.
  ReplyRules(const Conversation& conversation, std::vector<TokenId> stop_tokens,
             std::optional<TokenId> quote = std::nullopt);
  ReplyRules(const ReplyRules&) = delete;
  ReplyRules& operator=(const ReplyRules&) = delete;

  std::span<const Function> functions() const { return functions_; }
  bool may_answer_freely() const { return may_answer() && !conversation_.response_format; }
  bool may_answer_in_json() const { return may_answer() && conversation_.response_format; }
  bool may_call_again() const;

  void text(Node from, const FreeText& text);
  /// All bytes but those of `exits` lead to `others`.
  void bytes(Node from, const std::map<uint8_t, Node>& exits, Node others);
  /// The response format's value, and the end of the reply.
  void json_answer(Node from);
  void stop(Node from);
  void stop_with(Node from, TokenId token);

  // These give the node that follows what they add.
  Node arguments(Node from, const Function& function);
  Node space(Node from) { return answer_values_.space(from); }
  Node optional_literal(Node from, std::string_view text);

  /// `start` is in the answer if the conversation continues one.
  std::shared_ptr<const Grammar> finish(Node start,
                                        std::shared_ptr<const grammar::TokenIndex> index) &&;

 private:
  bool may_answer() const { return conversation_.tool_use.choice != ToolChoice::required; }
  void marks(Node node, const FreeText& text);

  const Conversation& conversation_;
  std::vector<Function> functions_;
  std::vector<TokenId> stop_tokens_;
  grammar::ValueRules answer_values_;
  grammar::ValueRules argument_values_;
};

}  // namespace quern
