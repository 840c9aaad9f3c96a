// Deterministic automata over Unicode characters: the texts that a string or a number may have.
#pragma once

#include <compare>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/limits.h"

namespace quern::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;

/// It starts in state 0, and every state can reach one that accepts, so there are no dead ends.
struct Automaton {
  struct Step {
    char32_t first;
    char32_t last;
    int to;
    auto operator<=>(const Step&) const = default;
  };
  struct State {
    std::vector<Step> steps;  // ascending and disjoint
    bool accepts = false;
    auto operator<=>(const State&) const = default;
  };

  std::vector<State> states;  // none if it accepts nothing

  bool empty() const { return states.empty(); }
  auto operator<=>(const Automaton&) const = default;
};

/// `words` are valid UTF-8.
Automaton any_of(std::span<const std::string> words, Budget& budget);
Automaton none_of(std::span<const std::string> words, Budget& budget);
Automaton of_length(uint64_t least, uint64_t most, Budget& budget);
Automaton intersection(const Automaton& left, const Automaton& right, Budget& budget);

/// Drops the states from which nothing is accepted.
Automaton trimmed(std::vector<Automaton::State> states);

/// The automaton whose states are the keys that can be reached from `start`. `visit(key, step)`
/// calls `step(first, last, next_key)` in ascending order, and says whether the key accepts.
template <typename Key, typename Visit>
Automaton explore(const Key& start, Budget& budget, const Visit& visit) {
  constexpr size_t kMostStates = 20'000;
  const size_t last_step = budget.spent() + 1'000'000;
  std::map<Key, int> numbers{{start, 0}};
  std::vector<const Key*> keys{&numbers.begin()->first};
  std::vector<Automaton::State> states;
  while (states.size() < keys.size()) {
    if (keys.size() > kMostStates || budget.spent() > last_step) {
      throw Unenforceable("it needs too many states");
    }
    std::vector<Automaton::Step> steps;
    const bool accepts = visit(*keys[states.size()], [&](char32_t first, char32_t last, Key next) {
      budget.spend(2);
      const auto [entry, is_new] = numbers.try_emplace(std::move(next), keys.size());
      if (is_new) keys.push_back(&entry->first);
      if (!steps.empty() && steps.back().to == entry->second && steps.back().last + 1 == first) {
        steps.back().last = last;
      } else {
        steps.push_back({first, last, entry->second});
      }
    });
    states.push_back({std::move(steps), accepts});
  }
  return trimmed(std::move(states));
}

}  // namespace quern::grammar
