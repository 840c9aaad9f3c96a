#pragma once

#include <memory>
#include <string>

#include "text/constraint.h"
#include "text/grammar/rules.h"
#include "text/grammar/token_index.h"

namespace quern::grammar {

/// The replies that go from `start` through `rules`, once `prefix` has been read. Fails if no path
/// reads the prefix.
std::shared_ptr<const Grammar> token_grammar(Rules rules, Node start, std::string prefix,
                                             std::shared_ptr<const TokenIndex> index);

}  // namespace quern::grammar
