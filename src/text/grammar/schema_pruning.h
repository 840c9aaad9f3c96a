#pragma once

#include "text/grammar/schema.h"

namespace quern::grammar {

/// Takes the forms that have no finite value out of every choice, so that a reply which has begun
/// a value can always finish it.
void drop_impossible_forms(Schema& schema, Budget& budget);

}  // namespace quern::grammar
