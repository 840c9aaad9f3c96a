#include "text/chat/reply_rules.h"

#include <utility>

namespace quern {

using grammar::Symbol;
using grammar::symbol_of;

// Templates show a tool's parameters in orders of their own, so a model must be free in that.
ReplyRules::ReplyRules(const Conversation& conversation, std::vector<TokenId> stop_tokens,
                       std::optional<TokenId> quote)
    : conversation_(conversation),
      functions_(callable_functions(conversation)),
      stop_tokens_(std::move(stop_tokens)),
      answer_values_(*this, {}),
      argument_values_(*this, {.quote = quote, .keeps_order = false}) {}

bool ReplyRules::may_call_again() const {
  const ToolUse& use = conversation_.tool_use;
  return use.parallel && (may_answer() || use.name.empty());
}

void ReplyRules::text(Node from, const FreeText& text) {
  std::vector<Node> matched{gated(from, {})};  // by how many bytes of the tag the text ends with
  while (matched.size() < text.tag.size()) matched.push_back(add());
  matched.push_back(text.after_tag);
  for (size_t count = 0; count + 1 < matched.size(); ++count) {
    std::map<uint8_t, Node> exits;
    if (!text.tag.empty()) {
      exits[text.tag[0]] = matched[1];
      exits[text.tag[count]] = matched[count + 1];
    }
    bytes(matched[count], exits, matched[0]);
    marks(matched[count], text);
  }
}

void ReplyRules::bytes(Node from, const std::map<uint8_t, Node>& exits, Node others) {
  (*this)[from].plain_limit = grammar::kUnbounded;
  Symbol next = 0;
  for (const auto& [byte, to] : exits) {
    if (next < byte) edge(from, next, byte - 1, others);
    edge(from, byte, byte, to);
    next = byte + 1;
  }
  if (next <= UINT8_MAX) edge(from, next, UINT8_MAX, others);
}

void ReplyRules::marks(Node node, const FreeText& text) {
  (*this)[node].is_free = text.takes_any_token;
  if (text.may_stop) stop(node);
  Symbol next = grammar::kFirstMark;
  for (const auto& [token, to] : text.marks) {
    const Symbol symbol = symbol_of(token);
    if (text.takes_any_token && next < symbol) edge(node, next, symbol - 1, node);
    edge(node, symbol, symbol, to);
    next = symbol + 1;
  }
  if (text.takes_any_token) edge(node, next, grammar::kLastSymbol, node);
}

void ReplyRules::json_answer(Node from) {
  if (stop_tokens_.empty()) {
    fail(Fault::unsupported, "the model names no stop token, so an answer in JSON could not end");
  }
  const ResponseFormat& format = *conversation_.response_format;
  stop(answer_values_.value(
      from, grammar::read_schema({format.schema, "the response schema", format.strict}, budget())));
}

void ReplyRules::stop(Node from) {
  for (const TokenId token : stop_tokens_) stop_with(from, token);
}

// A caller that goes on after a stop token can only get more of them.
void ReplyRules::stop_with(Node from, TokenId token) {
  const Node stopped = mark(from, token);
  edge(stopped, symbol_of(token), symbol_of(token), stopped);
}

Node ReplyRules::arguments(Node from, const Function& function) {
  const std::string name = fmt::format("the parameters of {:?}", function.name.substr(0, 80));
  const grammar::SchemaSource source{function.parameters, name, function.strict, true};
  return argument_values_.value(from, grammar::read_schema(source, budget()));
}

Node ReplyRules::optional_literal(Node from, std::string_view text) {
  return optional(from, literal(from, text));
}

std::shared_ptr<const Grammar> ReplyRules::finish(
    Node start, std::shared_ptr<const grammar::TokenIndex> index) && {
  const bool has_prefix = conversation_.continues_last && may_answer_in_json();
  std::string prefix = has_prefix ? conversation_.messages.back().content : "";
  return token_grammar(std::move(*this), start, std::move(prefix), std::move(index));
}

}  // namespace quern
