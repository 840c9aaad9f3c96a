#include "text/grammar/rules.h"

namespace quern::grammar {

Node Rules::add() {
  budget_.spend(8);
  nodes_.emplace_back();
  return static_cast<Node>(nodes_.size()) - 1;
}

void Rules::edge(Node from, Symbol first, Symbol last, Node to) {
  budget_.spend(2);
  nodes_[from].edges.push_back({first, last, to});
}

void Rules::skip(Node from, Node to, const Gate& gate) {
  budget_.spend(4);
  nodes_[from].skips.push_back({to, gate});
}

void Rules::call(Node from, Node rule, Node to) {
  budget_.spend(2);
  nodes_[from].calls.push_back({rule, to});
}

Node Rules::literal(Node from, std::string_view text) {
  for (const uint8_t byte : text) {
    const Node to = add();
    edge(from, byte, byte, to);
    from = to;
  }
  return from;
}

Node Rules::mark(Node from, TokenId token) {
  const Node to = add();
  edge(from, symbol_of(token), symbol_of(token), to);
  return to;
}

Node Rules::gated(Node from, const Gate& gate) {
  const Node to = add();
  skip(from, to, gate);
  return to;
}

Node Rules::optional(Node from, Node to) {
  const Node after = gated(from, {});
  skip(to, after);
  return after;
}

}  // namespace quern::grammar
