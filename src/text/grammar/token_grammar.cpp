#include "text/grammar/token_grammar.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "text/grammar/matcher.h"

namespace quern::grammar {
namespace {

using State = Matcher::State;

// A mask is kept if finding it took so many steps through a trie.
constexpr size_t kCostlyWalk = 2000;
constexpr size_t kMostMasks = 64;

class TokenConstraint final : public Constraint {
 public:
  TokenConstraint(std::shared_ptr<const Rules> rules, Node start, std::string_view prefix,
                  std::shared_ptr<const TokenIndex> index)
      : rules_(std::move(rules)),
        index_(std::move(index)),
        matcher_(*rules_),
        state_(matcher_.start(start)),
        path_(index_->longest_token() + 1) {
    for (const uint8_t byte : prefix) move_to(matcher_.after_byte(state_, byte));
    if (state_ == Matcher::kDead) {
      fail(Fault::bad_input, "the message to continue does not begin as the response format must");
    }
  }

  bool is_free() const override {
    return std::ranges::any_of(matcher_.items(state_), [&](const Matcher::Item& item) {
      return (*rules_)[item.node].is_free;
    });
  }

  void fill_mask(std::span<uint32_t> mask) override {
    const auto known = masks_.find(state_);
    const Mask& allowed = known == masks_.end() ? find_mask() : known->second;
    const size_t words = std::min(mask.size(), allowed.size() - 1);
    std::ranges::fill(std::copy_n(allowed.begin(), words, mask.begin()), mask.end(), 0);
    if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
      fail(Fault::unsupported, "the vocabulary has no token for what the grammar needs next");
    }
  }

  void accept(TokenId token) override {
    const State next = index_->is_mark(token) ? matcher_.after_mark(state_, token)
                                              : matcher_.after_text(state_, index_->bytes(token));
    if (next == Matcher::kDead) {
      fail(Fault::internal, "token {} was drawn where the grammar forbids it", token);
    }
    move_to(next);
  }

 private:
  void move_to(State next) {
    state_ = next;
    if (!matcher_.is_crowded()) return;
    state_ = matcher_.forget_all_but(state_);
    masks_.clear();
  }

  const Mask& find_mask() {
    if (is_free()) {
      found_ = index_->plain_up_to(0);
      std::fill_n(found_.begin(), index_->size() / 32, ~0U);
      for (int token = index_->size() / 32 * 32; token < index_->size(); ++token) {
        allow(found_, token);
      }
      return found_;
    }
    const size_t steps = find_plain_tokens() + walk(index_->other_trie(), state_);
    find_marks();
    if (steps >= kCostlyWalk) {
      if (masks_.size() == kMostMasks) masks_.clear();
      masks_[state_] = found_;
    }
    return found_;
  }

  /// Starts the mask. Only the items that promise nothing need to try the plain tokens.
  size_t find_plain_tokens() {
    uint64_t room = 0;
    std::vector<Matcher::Item> others;
    for (const Matcher::Item& item : matcher_.items(state_)) {
      const uint64_t limit = (*rules_)[item.node].plain_limit;
      if (limit == 0) {
        others.push_back(item);
      } else {
        room = std::max(room, limit - item.counter);
      }
    }
    found_ = index_->plain_up_to(room);
    if (room >= TokenIndex::kLongestPlain) return 0;
    return walk(index_->plain_trie(), matcher_.state_of(std::move(others)));
  }

  /// Allows the trie's tokens that can be read from `from`, and gives the number of steps.
  size_t walk(std::span<const TrieNode> trie, State from) {
    path_[0] = from;
    size_t steps = 0;
    for (size_t at = 0; at < trie.size(); ++steps) {
      const TrieNode& node = trie[at];
      const State next = matcher_.after_byte(path_[node.depth], node.byte);
      if (next == Matcher::kDead) {
        at = node.end;
        continue;
      }
      path_[node.depth + 1] = next;
      allow(found_, node.token);
      ++at;
    }
    return steps;
  }

  /// Only free nodes have ranges of marks.
  void find_marks() {
    for (const Matcher::Item& item : matcher_.items(state_)) {
      for (const Rules::Edge& edge : (*rules_)[item.node].edges) {
        if (edge.first >= kFirstMark) {
          allow(found_, std::min(edge.first - kFirstMark, index_->no_token()));
        }
      }
    }
  }

  std::shared_ptr<const Rules> rules_;
  std::shared_ptr<const TokenIndex> index_;
  Matcher matcher_;
  State state_;
  std::vector<State> path_;  // of a walk, by depth
  Mask found_;
  std::unordered_map<State, Mask> masks_;
};

class TokenGrammar final : public Grammar {
 public:
  TokenGrammar(Rules rules, Node start, std::string prefix, std::shared_ptr<const TokenIndex> index)
      : rules_(std::make_shared<const Rules>(std::move(rules))),
        start_(start),
        prefix_(std::move(prefix)),
        index_(std::move(index)) {}

  std::unique_ptr<Constraint> start() const override {
    return std::make_unique<TokenConstraint>(rules_, start_, prefix_, index_);
  }

 private:
  std::shared_ptr<const Rules> rules_;
  Node start_;
  std::string prefix_;
  std::shared_ptr<const TokenIndex> index_;
};

}  // namespace

std::shared_ptr<const Grammar> token_grammar(Rules rules, Node start, std::string prefix,
                                             std::shared_ptr<const TokenIndex> index) {
  auto grammar =
      std::make_shared<TokenGrammar>(std::move(rules), start, std::move(prefix), std::move(index));
  grammar->start();  // a bad prefix is refused now, before any reply has begun
  return grammar;
}

}  // namespace quern::grammar
