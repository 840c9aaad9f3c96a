#include "text/reasoning_budget.h"

#include <algorithm>
#include <utility>

namespace quern {
namespace {

uint32_t bit_of(TokenId token) {
  return 1U << (token % 32);
}

class BudgetConstraint final : public Constraint {
 public:
  BudgetConstraint(std::unique_ptr<Constraint> inner, ReasoningBudget budget,
                   std::unique_ptr<ReplyParser> parser, int vocabulary)
      : inner_(std::move(inner)),
        exit_(std::move(budget.exit)),
        parser_(std::move(parser)),
        vocabulary_(vocabulary),
        left_(budget.tokens) {}

  bool is_free() const override { return !due() && !forbidden() && (!inner_ || inner_->is_free()); }

  /// The grammar has the last word: it may be between two calls that stand in the reasoning.
  void fill_mask(std::span<uint32_t> mask) override {
    inner_ ? inner_->fill_mask(mask) : allow_all(mask);
    if (const auto token = forbidden()) mask[*token / 32] &= ~bit_of(*token);
    if (const auto token = due(); token && (mask[*token / 32] & bit_of(*token)) != 0) {
      std::ranges::fill(mask, 0);
      mask[*token / 32] = bit_of(*token);
    }
  }

  void accept(TokenId token) override {
    if (inner_) inner_->accept(token);
    written_ = token == due() ? written_ + 1 : 0;
    if (written_ == exit_.closing.size()) {
      written_ = 0;
      if (!exit_.last_closing.empty()) exit_.closing = std::exchange(exit_.last_closing, {});
    }
    if (parser_->push(token).reasoning_token) --left_;
  }

 private:
  /// The next token of the closing, if it is time for one.
  std::optional<TokenId> due() const {
    if (written_ == 0 && (left_ > 0 || !parser_->is_reasoning())) return std::nullopt;
    return exit_.closing[written_];
  }

  std::optional<TokenId> forbidden() const { return left_ > 0 ? std::nullopt : exit_.reopening; }

  void allow_all(std::span<uint32_t> mask) const {
    for (int unset = vocabulary_; uint32_t& word : mask) {
      word = unset >= 32 ? ~0U : bit_of(unset) - 1;
      unset = std::max(unset - 32, 0);
    }
  }

  std::unique_ptr<Constraint> inner_;
  ReasoningExit exit_;
  std::unique_ptr<ReplyParser> parser_;
  int vocabulary_;
  int left_;
  size_t written_ = 0;  // of the closing
};

}  // namespace

std::unique_ptr<Constraint> within_budget(std::unique_ptr<Constraint> inner, ReasoningBudget budget,
                                          std::unique_ptr<ReplyParser> parser, int vocabulary) {
  return std::make_unique<BudgetConstraint>(std::move(inner), std::move(budget), std::move(parser),
                                            vocabulary);
}

}  // namespace quern
