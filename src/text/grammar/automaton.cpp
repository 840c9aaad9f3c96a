#include "text/grammar/automaton.h"

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace quern::grammar {
namespace {

using State = Automaton::State;
using Step = Automaton::Step;

std::vector<State> trie_of(std::span<const std::string> words, Budget& budget) {
  std::vector<std::string_view> sorted(words.begin(), words.end());
  std::ranges::sort(sorted);  // UTF-8 sorts as its characters do, so steps come out ascending
  std::vector<State> states(1);
  for (const std::string_view word : sorted) {
    budget.spend(4 * word.size() + 1);
    int state = 0;
    for (size_t at = 0; at < word.size();) {
      const auto [code, size] = tokenizer::character_at(word, at);
      at += size;
      if (states[state].steps.empty() || states[state].steps.back().first != code) {
        states[state].steps.push_back({code, code, static_cast<int>(states.size())});
        states.emplace_back();
      }
      state = states[state].steps.back().to;
    }
    states[state].accepts = true;
  }
  return states;
}

std::vector<bool> reaches_acceptance(const std::vector<State>& states) {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> pending;
  for (int state = 0; state < std::ssize(states); ++state) {
    for (const Step& step : states[state].steps) sources[step.to].push_back(state);
    if (states[state].accepts) pending.push_back(state);
  }
  std::vector<bool> reaches(states.size());
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    if (reaches[state]) continue;
    reaches[state] = true;
    pending.insert(pending.end(), sources[state].begin(), sources[state].end());
  }
  return reaches;
}

}  // namespace

Automaton trimmed(std::vector<State> states) {
  const std::vector<bool> is_live = reaches_acceptance(states);
  Automaton automaton;
  std::vector<int> numbers(states.size());
  for (size_t state = 0; state < states.size(); ++state) {
    numbers[state] = static_cast<int>(automaton.states.size());
    if (is_live[state]) automaton.states.push_back(std::move(states[state]));
  }
  for (State& state : automaton.states) {
    std::erase_if(state.steps, [&](const Step& step) { return !is_live[step.to]; });
    for (Step& step : state.steps) step.to = numbers[step.to];
  }
  return automaton;
}

Automaton any_of(std::span<const std::string> words, Budget& budget) {
  return trimmed(trie_of(words, budget));
}

Automaton none_of(std::span<const std::string> words, Budget& budget) {
  std::vector<State> states = trie_of(words, budget);
  const int elsewhere = static_cast<int>(states.size());
  states.emplace_back();
  for (State& state : states) {
    std::vector<Step> steps;
    char32_t next = 0;
    for (const Step& step : state.steps) {
      if (next < step.first) steps.push_back({next, step.first - 1, elsewhere});
      steps.push_back(step);
      next = step.last + 1;
    }
    if (next <= kLastCharacter) steps.push_back({next, kLastCharacter, elsewhere});
    state = {std::move(steps), !state.accepts};
  }
  return {std::move(states)};
}

Automaton of_length(uint64_t least, uint64_t most, Budget& budget) {
  const uint64_t highest = most == kUnbounded ? least : most;
  return explore(uint64_t{0}, budget, [&](uint64_t length, const auto& step) {
    if (length < most) step(0, kLastCharacter, std::min(length + 1, highest));
    return length >= least;
  });
}

Automaton intersection(const Automaton& left, const Automaton& right, Budget& budget) {
  if (left.empty() || right.empty()) return {};
  return explore(std::pair(0, 0), budget, [&](std::pair<int, int> key, const auto& step) {
    const State& one = left.states[key.first];
    const State& other = right.states[key.second];
    budget.spend(one.steps.size() + other.steps.size());
    auto a = one.steps.begin();
    auto b = other.steps.begin();
    while (a != one.steps.end() && b != other.steps.end()) {
      const char32_t first = std::max(a->first, b->first);
      const char32_t last = std::min(a->last, b->last);
      if (first <= last) step(first, last, std::pair(a->to, b->to));
      ++(a->last == last ? a : b);
    }
    return one.accepts && other.accepts;
  });
}

}  // namespace quern::grammar
