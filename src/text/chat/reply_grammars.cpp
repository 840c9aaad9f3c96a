#include "text/chat/reply_grammars.h"

#include <fmt/format.h>

#include "text/chat/reply_rules.h"

namespace quern {
namespace {

class HarmonyRules {
 public:
  HarmonyRules(ReplyRules& rules, const HarmonyTokens& tokens)
      : rules_(rules),
        tokens_(tokens),
        header_(rules.add()),
        after_reasoning_(rules.add()),
        answer_(rules.add()) {
    rules.skip(header_, after_reasoning_);
    // A reply that is bound to something may reason once; any other, as often as it likes.
    const bool is_free = rules.may_answer_freely();
    const Node channel = rules.mark(after_reasoning_, tokens.channel);
    const Node body = write_body(is_free ? header_ : after_reasoning_);
    open_message(rules.literal(rules.mark(header_, tokens.channel), "analysis"), body);
    if (is_free) {
      open_message(rules.literal(channel, "commentary"), body);
      open_message(rules.literal(channel, "final"), answer_);
      rules.skip(answer_, body);
    } else if (rules.may_answer_in_json()) {
      open_message(optional_type(rules.literal(channel, "final")), answer_);
      rules.json_answer(answer_);
    }
    for (const Function& function : rules.functions()) write_call(channel, function);
  }

  Node start(HarmonyOpening opening) const {
    if (opening == HarmonyOpening::answer) return answer_;
    return opening == HarmonyOpening::header ? header_ : after_reasoning_;
  }

 private:
  Node write_body(Node next_header) {
    const Node body = rules_.add();
    const Node ended = rules_.add();
    const Node started = rules_.mark(ended, tokens_.start);
    rules_.skip(rules_.literal(started, "assistant"), next_header);
    FreeText text{.marks = {{tokens_.end, ended}}};
    if (rules_.may_answer_freely()) {
      // The parser begins a header at these, so no call can slip by.
      const Node channel = rules_.add();
      rules_.skip(rules_.mark(rules_.literal(channel, "final"), tokens_.message), body);
      text.marks.insert({{tokens_.start, started}, {tokens_.channel, channel}});
      text.takes_any_token = true;
    }
    rules_.text(body, text);
    return body;
  }

  /// The recipient may come before the channel or after it.
  void write_call(Node channel, const Function& function) {
    const std::string recipient = fmt::format(" to={}{}", kFunctions, function.name);
    const Node addressed = rules_.add();
    const Node first = rules_.mark(rules_.literal(after_reasoning_, recipient), tokens_.channel);
    for (const std::string_view name : {"commentary", "analysis"}) {
      rules_.skip(rules_.literal(first, name), addressed);
      rules_.skip(rules_.literal(rules_.literal(channel, name), recipient), addressed);
    }
    const Node message = rules_.mark(optional_type(addressed), tokens_.message);
    rules_.stop_with(rules_.arguments(message, function), tokens_.call);
  }

  Node optional_type(Node from) {
    const Node type = rules_.mark(rules_.optional_literal(from, " "), tokens_.constrain);
    rules_.edge(from, ' ', ' ', type);
    return rules_.optional(from, rules_.literal(type, "json"));
  }

  void open_message(Node from, Node text) { rules_.skip(rules_.mark(from, tokens_.message), text); }

  ReplyRules& rules_;
  const HarmonyTokens& tokens_;
  Node header_;
  Node after_reasoning_;  // a header too
  Node answer_;
};

/// Gives the node that the opening tag leads to.
Node write_gemma4_calls(ReplyRules& rules, const Gemma4Tokens& tokens) {
  const Node opened = rules.add();
  const Node named = rules.literal(opened, "call:");
  const Node written = rules.add();
  for (const Function& function : rules.functions()) {
    rules.skip(rules.arguments(rules.literal(named, function.name), function), written);
  }
  const Node closed = rules.mark(written, tokens.call.close);
  if (rules.may_call_again()) rules.skip(rules.mark(closed, tokens.call.open), opened);
  rules.stop_with(closed, tokens.open_result);
  return opened;
}

/// For replies that may begin with <think>, and write their calls as JSON.
class ThinkRules {
 public:
  ThinkRules(ReplyRules& rules, const Dialect& dialect, const Tokenizer& tokenizer)
      : rules_(rules), dialect_(dialect), tokenizer_(tokenizer), answer_(rules.add()) {
    if (rules.may_answer_in_json()) rules.json_answer(answer_);
    if (dialect.calls == CallSyntax::llama3) {
      write_llama3_answer();
    } else {
      write_tagged_answer();
    }
  }

  Node start(Thinking thinking, bool continues) {
    if (continues && thinking != Thinking::opened) return answer_;
    const Node reasoning = write_reasoning();
    if (thinking == Thinking::opened) return reasoning;
    Node start = rules_.add();
    const Node first =
        tokenizer_.adds_leading_space() ? rules_.optional_literal(start, " ") : start;
    rules_.skip(first, answer_);
    if (dialect_.thinks && thinking == Thinking::untouched) {
      const Node before = line_breaks(first);
      rules_.skip(rules_.literal(before, kOpenThink), reasoning);
      if (const auto token = special(kOpenThink))
        rules_.skip(rules_.mark(before, *token), reasoning);
    }
    return start;
  }

 private:
  Node write_reasoning() {
    const Node reasoning = rules_.add();
    const Node closed = rules_.add();
    FreeText text{.tag = kCloseThink,
                  .after_tag = closed,
                  .may_stop = rules_.may_answer_freely(),
                  .takes_any_token = answer_takes_any_token_};
    if (const auto token = special(kCloseThink)) text.marks[*token] = closed;
    rules_.text(reasoning, text);
    rules_.skip(line_breaks(closed), answer_);
    return reasoning;
  }

  void write_tagged_answer() {
    FreeText text{.may_stop = true};
    if (!rules_.functions().empty()) {
      const Node opened = write_tagged_calls();
      rules_.skip(call_tag(answer_, true), opened);
      if (dialect_.tags) {
        text.marks[dialect_.tags->open] = opened;
        text.takes_any_token = rules_.may_answer_freely();
      } else {
        text.tag = kOpenCall;
        text.after_tag = opened;
      }
    }
    answer_takes_any_token_ = text.takes_any_token;
    if (rules_.may_answer_freely()) rules_.text(answer_, text);
  }

  /// Gives the node that the opening tag leads to.
  Node write_tagged_calls() {
    const Node opened = rules_.add();
    const Node named = key(rules_.space(rules_.literal(line_breaks(opened), "{")), "name");
    const Node written = rules_.add();
    for (const Function& function : rules_.functions()) {
      const Node comma = rules_.literal(named, fmt::format("\"{}\",", function.name));
      rules_.skip(rules_.arguments(key(rules_.space(comma), "arguments"), function), written);
    }
    const Node ended = rules_.literal(rules_.space(written), "}");
    const Node closed = line_breaks(call_tag(line_breaks(ended), false));
    if (rules_.may_call_again()) rules_.skip(call_tag(closed, true), opened);
    rules_.stop(closed);
    return opened;
  }

  void write_llama3_answer() {
    const std::optional<TokenId> tag = special("<|python_tag|>");
    const bool may_tag = tag && !rules_.functions().empty();
    const Node start = may_tag ? rules_.optional(answer_, rules_.mark(answer_, *tag)) : answer_;
    std::vector<std::string> heads;
    for (const Function& function : rules_.functions()) {
      const Node headed = rules_.add();
      for (std::string& head : llama3_call_heads(function.name)) {
        rules_.skip(rules_.literal(start, head), headed);
        heads.push_back(std::move(head));
      }
      rules_.stop(rules_.literal(rules_.arguments(colon(headed), function), "}"));
    }
    if (rules_.may_answer_freely()) write_text_without(start, heads);
  }

  /// Any text that begins with none of `heads`. Each ends with a quote, so plain text cannot end
  /// one.
  void write_text_without(Node from, const std::vector<std::string>& heads) {
    const Node elsewhere = rules_.add();
    rules_.text(elsewhere, {.takes_any_token = true});
    const Node root = rules_.gated(from, {});
    const Node nowhere = rules_.add();
    std::map<Node, std::map<uint8_t, Node>> trie;
    for (const std::string_view head : heads) {
      Node node = root;
      for (const char byte : head.substr(0, head.size() - 1)) {
        const auto [entry, is_new] = trie[node].try_emplace(byte);
        if (is_new) entry->second = rules_.add();
        node = entry->second;
      }
      trie[node][head.back()] = nowhere;
    }
    for (const auto& [node, exits] : trie) {
      rules_.bytes(node, exits, elsewhere);
      rules_.stop(node);
    }
  }

  Node call_tag(Node from, bool opens) {
    if (!dialect_.tags) return rules_.literal(from, opens ? kOpenCall : kCloseCall);
    return rules_.mark(from, opens ? dialect_.tags->open : dialect_.tags->close);
  }

  Node key(Node from, std::string_view name) {
    return colon(rules_.literal(from, fmt::format("\"{}\"", name)));
  }

  Node colon(Node from) { return rules_.optional_literal(rules_.literal(from, ":"), " "); }

  Node line_breaks(Node from) {
    return rules_.optional_literal(rules_.optional_literal(from, "\n"), "\n");
  }

  std::optional<TokenId> special(std::string_view spelling) const {
    const std::optional<TokenId> token = tokenizer_.find(spelling);
    return token && tokenizer_.is_special(*token) ? token : std::nullopt;
  }

  ReplyRules& rules_;
  const Dialect& dialect_;
  const Tokenizer& tokenizer_;
  Node answer_;
  bool answer_takes_any_token_ = false;
};

}  // namespace

std::shared_ptr<const grammar::TokenIndex> LazyTokenIndex::get() const {
  std::call_once(once_,
                 [&] { index_ = std::make_shared<grammar::TokenIndex>(tokenizer_, marks_); });
  return index_;
}

std::shared_ptr<const Grammar> harmony_grammar(const Conversation& conversation,
                                               HarmonyOpening opening, const HarmonyTokens& tokens,
                                               const LazyTokenIndex& index) {
  ReplyRules rules(conversation, {tokens.end_of_turn});
  const Node start = HarmonyRules(rules, tokens).start(opening);
  return std::move(rules).finish(start, index.get());
}

std::shared_ptr<const Grammar> gemma4_grammar(const Conversation& conversation, Thinking thinking,
                                              const Gemma4Tokens& tokens,
                                              std::vector<TokenId> stop_tokens,
                                              const LazyTokenIndex& index) {
  std::erase(stop_tokens, tokens.open_result);
  ReplyRules rules(conversation, std::move(stop_tokens), tokens.quote);
  const Node answer = rules.add();
  FreeText text{.marks = {{tokens.open_channel, answer}, {tokens.close_channel, answer}},
                .may_stop = true};
  if (!rules.functions().empty()) {
    const Node opened = write_gemma4_calls(rules, tokens);
    rules.skip(rules.mark(answer, tokens.call.open), opened);
    text.marks[tokens.call.open] = opened;
    text.takes_any_token = true;
  }
  if (rules.may_answer_freely()) {
    rules.text(answer, text);  // a call may stand in the reasoning too, so that is just more text
    return std::move(rules).finish(answer, index.get());
  }
  if (rules.may_answer_in_json()) rules.json_answer(answer);
  const Node reasoning = rules.add();
  rules.text(reasoning, {.marks = {{tokens.close_channel, answer}}});
  const Node start = rules.add();
  rules.skip(start, thinking == Thinking::opened ? reasoning : answer);
  if (thinking == Thinking::untouched && !conversation.continues_last) {
    rules.skip(rules.mark(start, tokens.open_channel), reasoning);
  }
  return std::move(rules).finish(start, index.get());
}

std::shared_ptr<const Grammar> think_grammar(const Conversation& conversation, Thinking thinking,
                                             const Dialect& dialect, const Tokenizer& tokenizer,
                                             const LazyTokenIndex& index) {
  ReplyRules rules(conversation, dialect.stop_tokens);
  const Node start =
      ThinkRules(rules, dialect, tokenizer).start(thinking, conversation.continues_last);
  return std::move(rules).finish(start, index.get());
}

}  // namespace quern
