// The spellings of numbers within bounds.
#pragma once

#include <optional>
#include <string>

#include "text/grammar/automaton.h"

namespace quern::grammar {

struct Bound {
  std::string decimal;  // as in -12.5, with no exponent
  bool exclusive = false;
  auto operator<=>(const Bound&) const = default;
};

struct NumberRange {
  bool whole = false;
  std::optional<Bound> low;
  std::optional<Bound> high;
  int divisor = 1;  // above 1, the numbers are whole too
  auto operator<=>(const NumberRange&) const = default;
};

/// A whole number has up to 19 digits. Another has an exponent only if it is unbounded, and
/// otherwise up to 15 digits, so that rounding it to a double cannot reach an excluded bound.
Automaton numbers_in(const NumberRange& range, Budget& budget);

}  // namespace quern::grammar
