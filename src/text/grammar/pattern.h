#pragma once

#include <string>
#include <string_view>

#include "text/grammar/automaton.h"

namespace quern::grammar {

/// The texts in which `pattern` finds a match, anywhere unless it is anchored.
Automaton matching(std::string_view pattern, Budget& budget);

/// A pattern for the usual texts of a string format, all of them valid. Throws Unenforceable for
/// an unknown format.
std::string pattern_of_format(std::string_view format);

}  // namespace quern::grammar
