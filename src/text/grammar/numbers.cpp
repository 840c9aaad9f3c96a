#include "text/grammar/numbers.h"

#include <algorithm>
#include <array>

#include "text/grammar/pattern.h"

namespace quern::grammar {
namespace {

constexpr int kWholeDigits = 19;
constexpr int kExactDigits = 15;

template <typename T>
int compare(T left, T right) {
  return (left > right) - (left < right);
}

/// What matters about the beginning of a number.
struct Prefix {
  bool negative = false;
  bool nonzero = false;
  int whole_digits = 0;
  int decimals = -1;           // -1 before the point
  std::array<int, 2> order{};  // of its digits against those of the low and the high bound
  int remainder = 0;
  auto operator<=>(const Prefix&) const = default;
};

/// A bound, compared with a number digit by digit.
class Digits {
 public:
  explicit Digits(std::string_view decimal) {
    negative_ = decimal.starts_with('-') && decimal.find_first_of("123456789") != decimal.npos;
    if (decimal.starts_with('-')) decimal.remove_prefix(1);
    whole_ = decimal.substr(0, decimal.find('.'));
    decimals_ = decimal.substr(std::min(whole_.size() + 1, decimal.size()));
    decimals_ = decimals_.substr(0, decimals_.find_last_not_of('0') + 1);
  }

  /// The order once `digit` follows a prefix whose order is `order`.
  int after_digit(const Prefix& prefix, int order, char digit) const {
    if (order != 0) return order;
    const std::string_view digits = prefix.decimals < 0 ? whole_ : decimals_;
    const size_t at = prefix.decimals < 0 ? prefix.whole_digits : prefix.decimals;
    return compare(digit, at < digits.size() ? digits[at] : '0');
  }

  /// The longer whole part is the larger, whatever its digits.
  int after_whole_part(const Prefix& prefix, int order) const {
    const int by_length = compare<size_t>(prefix.whole_digits, whole_.size());
    return by_length != 0 ? by_length : order;
  }

  /// Negative if the finished number is below the bound, and positive if it is above.
  int at_end(const Prefix& number, int order) const {
    if (number.negative != negative_) return number.negative ? -1 : 1;
    if (number.decimals < 0) order = after_whole_part(number, order);
    if (order == 0 && std::max(number.decimals, 0) < std::ssize(decimals_)) order = -1;
    return negative_ ? -order : order;
  }

 private:
  bool negative_;
  std::string_view whole_;
  std::string_view decimals_;
};

class NumberSteps {
 public:
  explicit NumberSteps(const NumberRange& range) : range_(range) {
    if (range.low) bounds_[0].emplace(range.low->decimal);
    if (range.high) bounds_[1].emplace(range.high->decimal);
  }

  template <typename Step>
  bool operator()(const Prefix& prefix, const Step& step) const {
    const bool in_whole_part = prefix.decimals < 0;
    const int digits = prefix.whole_digits + std::max(prefix.decimals, 0);
    if (prefix == Prefix{}) step('-', '-', Prefix{.negative = true});
    if (!range_.whole && range_.divisor == 1 && in_whole_part && digits > 0) {
      step('.', '.', after_point(prefix));
    }
    const bool leading_zero = in_whole_part && digits > 0 && !prefix.nonzero;
    if (!leading_zero && digits < (in_whole_part ? kWholeDigits : kExactDigits)) {
      for (char digit = '0'; digit <= '9'; ++digit) step(digit, digit, after_digit(prefix, digit));
    }
    return digits > 0 && prefix.decimals != 0 && is_allowed(prefix);
  }

 private:
  Prefix after_point(Prefix prefix) const {
    for (const int side : {0, 1}) {
      int& order = prefix.order[side];
      if (bounds_[side]) order = bounds_[side]->after_whole_part(prefix, order);
    }
    prefix.decimals = 0;
    return prefix;
  }

  Prefix after_digit(Prefix prefix, char digit) const {
    for (const int side : {0, 1}) {
      int& order = prefix.order[side];
      if (bounds_[side]) order = bounds_[side]->after_digit(prefix, order, digit);
    }
    ++(prefix.decimals < 0 ? prefix.whole_digits : prefix.decimals);
    prefix.nonzero |= digit != '0';
    prefix.remainder = (prefix.remainder * 10 + digit - '0') % range_.divisor;
    return prefix;
  }

  bool is_allowed(const Prefix& number) const {
    if ((number.negative && !number.nonzero) || number.remainder != 0) return false;
    const auto within = [&](int side, const std::optional<Bound>& bound, int inward) {
      if (!bound) return true;
      const int order = bounds_[side]->at_end(number, number.order[side]);
      return order == inward || (order == 0 && !bound->exclusive);
    };
    return within(0, range_.low, 1) && within(1, range_.high, -1);
  }

  const NumberRange& range_;
  std::array<std::optional<Digits>, 2> bounds_;
};

}  // namespace

Automaton numbers_in(const NumberRange& range, Budget& budget) {
  if (range.whole || range.low || range.high || range.divisor > 1) {
    return explore(Prefix{}, budget, NumberSteps(range));
  }
  return matching(R"(^-?(0|[1-9]\d{0,18})(\.\d{1,17})?([eE][+-]?\d\d?)?$)", budget);
}

}  // namespace quern::grammar
