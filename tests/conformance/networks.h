// Small networks, for tests of whole steps.
#pragma once

#include "conformance/scenario.h"

namespace quern::conformance {

/// Two blocks: a windowed one with a dense layer, then an unbounded one with experts. Routing comes
/// from a table, since a rounding could tip a router's choice.
void trace_small_model(Scenario& scenario, const Encoding& encoding);

/// Three layers like those of Gemma 4's E models. The second narrows to the wanted rows, and the
/// third reads the first's keys.
void trace_small_gemma(Scenario& scenario, const Encoding& encoding);

/// The ops that towers and encoders have, and one step of three whole sequences through them.
void set_up_small_tower(Scenario& scenario);

}  // namespace quern::conformance
