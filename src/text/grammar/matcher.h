// Follows all paths through a grammar at once. Its states are made as they are met, and it
// remembers their steps, so that it soon costs one look-up a byte.
#pragma once

#include <compare>
#include <map>
#include <span>
#include <vector>

#include "text/grammar/rules.h"

namespace quern::grammar {

class Matcher {
 public:
  /// Stands for a set of items. Equal sets have the same number.
  using State = int32_t;
  static constexpr State kDead = 0;

  /// Where one path is. All callers of a rule share its items, so ambiguity does not multiply.
  struct Item {
    Node node;
    State callers;  // where they go on once the rule returns
    uint64_t counter;
    auto operator<=>(const Item&) const = default;
  };

  explicit Matcher(const Rules& rules);

  State start(Node node);
  State after_byte(State state, uint8_t byte) {
    const State next = steps_[state * kFirstMark + byte];
    return next == kUnknown ? learn(state, byte) : next;
  }
  State after_text(State state, std::string_view text);
  State after_mark(State state, TokenId mark);

  /// Those that can read a symbol.
  std::span<const Item> items(State state) const { return *sets_[state]; }
  /// `items` must be sorted.
  State state_of(std::vector<Item> items);

  /// Whether it is time to call `forget_all_but`.
  bool is_crowded() const;
  /// Gives the kept state's new number.
  State forget_all_but(State kept);

 private:
  static constexpr State kUnknown = -1;

  State learn(State state, uint8_t byte);
  State closure(std::vector<Item> pending);

  const Rules* rules_;
  std::map<std::vector<Item>, State> numbers_;
  std::vector<const std::vector<Item>*> sets_;
  std::vector<State> steps_;  // [state, byte]
  size_t bytes_ = 0;
  size_t kept_bytes_ = 0;  // after the last forgetting
};

}  // namespace quern::grammar
