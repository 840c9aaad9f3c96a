#include "text/grammar/matcher.h"

#include <algorithm>
#include <utility>

namespace quern::grammar {
namespace {

constexpr size_t kRoomyBytes = 2 << 20;
constexpr size_t kMostBytes = 64 << 20;

template <typename T>
void make_set(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

}  // namespace

Matcher::Matcher(const Rules& rules) : rules_(&rules) {
  state_of({});
}

Matcher::State Matcher::start(Node node) {
  return closure({{node, kDead, 0}});
}

Matcher::State Matcher::after_text(State state, std::string_view text) {
  for (const uint8_t byte : text) state = after_byte(state, byte);
  return state;
}

Matcher::State Matcher::after_mark(State state, TokenId mark) {
  const Symbol symbol = symbol_of(mark);
  std::vector<Item> moved;
  for (const auto& [node, callers, counter] : items(state)) {
    for (const auto& [first, last, to] : (*rules_)[node].edges) {
      if (first <= symbol && symbol <= last) moved.push_back({to, callers, counter});
    }
  }
  return closure(std::move(moved));
}

/// Works out the step for `byte`, and with it for the neighbours that no edge tells from it.
Matcher::State Matcher::learn(State state, uint8_t byte) {
  Symbol low = 0;
  Symbol high = kFirstMark - 1;
  std::vector<Item> moved;
  for (const auto& [node, callers, counter] : items(state)) {
    for (const auto& [first, last, to] : (*rules_)[node].edges) {
      if (last < byte) {
        low = std::max(low, last + 1);
      } else if (first > byte) {
        high = std::min(high, first - 1);
      } else {
        low = std::max(low, first);
        high = std::min(high, last);
        moved.push_back({to, callers, counter});
      }
    }
  }
  const State next = moved.empty() ? kDead : closure(std::move(moved));
  std::fill_n(&steps_[state * kFirstMark + low], high - low + 1, next);
  return next;
}

Matcher::State Matcher::closure(std::vector<Item> pending) {
  std::vector<Item> readers;
  std::map<Node, std::vector<Item>> callers_by_rule;
  const auto follow_pending = [&] {
    while (!pending.empty()) {
      const Item item = pending.back();
      pending.pop_back();
      const Rules::Exits& exits = (*rules_)[item.node];
      if (!exits.edges.empty()) readers.push_back(item);
      for (const auto& [to, gate] : exits.skips) {
        if (gate.passes(item.counter))
          pending.push_back({to, item.callers, gate.after(item.counter)});
      }
      for (const auto& [rule, to] : exits.calls) {
        callers_by_rule[rule].push_back({to, item.callers, item.counter});
      }
      if (exits.returns) {
        pending.insert(pending.end(), items(item.callers).begin(), items(item.callers).end());
      }
    }
  };
  follow_pending();
  for (auto& [rule, callers] : callers_by_rule) {
    make_set(callers);
    pending.push_back({rule, state_of(std::move(callers)), 0});
  }
  follow_pending();  // a rule reads before it calls, so there is no third round
  make_set(readers);
  return state_of(std::move(readers));
}

Matcher::State Matcher::state_of(std::vector<Item> items) {
  const auto [entry, is_new] = numbers_.try_emplace(std::move(items), sets_.size());
  if (!is_new) return entry->second;
  sets_.push_back(&entry->first);
  steps_.resize(steps_.size() + kFirstMark, kUnknown);
  bytes_ += kFirstMark * sizeof(State) + entry->first.size() * sizeof(Item);
  if (bytes_ > kMostBytes) {
    fail(Fault::bad_input, "the schema leaves too many alternatives open at once; simplify it");
  }
  return entry->second;
}

bool Matcher::is_crowded() const {
  return bytes_ > kept_bytes_ + kRoomyBytes;
}

// A set is always younger than its items' callers, so one pass finds them and one copies them.
Matcher::State Matcher::forget_all_but(State kept) {
  std::vector<bool> needed(kept + 1);
  needed[kept] = true;
  for (State state = kept; state > kDead; --state) {
    if (!needed[state]) continue;
    for (const Item& item : items(state)) needed[item.callers] = true;
  }
  Matcher fresh(*rules_);
  std::vector<State> numbers(kept + 1, kDead);
  for (State state = kDead + 1; state <= kept; ++state) {
    if (!needed[state]) continue;
    std::vector<Item> copy = *sets_[state];
    for (Item& item : copy) item.callers = numbers[item.callers];
    numbers[state] = fresh.state_of(std::move(copy));
  }
  *this = std::move(fresh);
  kept_bytes_ = bytes_;
  return numbers[kept];
}

}  // namespace quern::grammar
