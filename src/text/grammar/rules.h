// A grammar as a graph. A path through it reads bytes and marks, which are the tokens that count by
// their id and not by their text. It may call a rule, which is a part of the graph, and return.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/text_assets.h"
#include "text/grammar/limits.h"

namespace quern::grammar {

using Node = int32_t;

/// A byte, or above those a mark.
using Symbol = uint32_t;

constexpr Symbol kFirstMark = 256;
constexpr Symbol kLastSymbol = UINT32_MAX;

constexpr Symbol symbol_of(TokenId mark) {
  return kFirstMark + mark;
}

/// Each call of a rule has a counter, which starts at 0: for the characters of a string, the items
/// of an array, or as bits for the keys that an object has had. A gate tests it, and then adds.
struct Gate {
  uint64_t low = 0;
  uint64_t high = kUnbounded;
  uint64_t bits = kUnbounded;  // the part of the counter that is tested
  uint64_t add = 0;
  uint64_t cap = kUnbounded;  // counting no further than matters keeps the states few

  bool passes(uint64_t counter) const {
    return low <= (counter & bits) && (counter & bits) <= high;
  }
  uint64_t after(uint64_t counter) const { return std::min(counter + add, cap); }
};

/// A rule must read a symbol before it calls or returns, and no cycle may be free of symbols.
class Rules {
 public:
  struct Edge {
    Symbol first;
    Symbol last;
    Node to;
  };
  struct Skip {
    Node to;
    Gate gate;
  };
  struct Call {
    Node rule;
    Node to;
  };
  struct Exits {
    std::vector<Edge> edges;
    std::vector<Skip> skips;
    std::vector<Call> calls;
    bool returns = false;
    bool is_free = false;      // promises that any token may come next
    uint64_t plain_limit = 0;  // promises that exactly so many plain characters may, less the
                               // counter; token_index.h says which are plain
  };

  Budget& budget() { return budget_; }
  const Exits& operator[](Node node) const { return nodes_[node]; }
  Exits& operator[](Node node) { return nodes_[node]; }

  Node add();
  void edge(Node from, Symbol first, Symbol last, Node to);
  void skip(Node from, Node to, const Gate& gate = {});
  void call(Node from, Node rule, Node to);

  // Each of these gives the node that follows what it adds.
  Node literal(Node from, std::string_view text);
  Node mark(Node from, TokenId token);
  Node gated(Node from, const Gate& gate);
  /// Either the path from `from` to `to`, or nothing.
  Node optional(Node from, Node to);

 private:
  Budget budget_;
  std::vector<Exits> nodes_;
};

}  // namespace quern::grammar
