// Small networks, for tests of whole steps.
#pragma once

#include "conformance/scenario.h"

namespace quern::conformance {

struct SmallModel {
  Encoding encoding;
  int head_size = 64;
  int behind = 15;
  /// By a router and not from a table, where no rounding can tip its choice.
  bool routed = false;
};

/// Two blocks: a windowed one with a dense layer, then an unbounded one with experts.
void trace_small_decoder(Scenario& scenario, const SmallModel& model);
inline void trace_small_model(Scenario& scenario, const Encoding& encoding) {
  trace_small_decoder(scenario, {encoding});
}

/// Three layers like those of Gemma 4's E models. The second narrows to the wanted rows, and the
/// third reads the first's keys.
void trace_small_gemma(Scenario& scenario, const Encoding& encoding);

/// The ops that towers and encoders have, and one step of three whole sequences through them.
void set_up_small_tower(Scenario& scenario);

/// Two modulated blocks like Z-Image's, and steps of patches and a caption through them. In the
/// first block the patches see only each other.
void set_up_small_diffusion(Scenario& scenario, const Encoding& encoding);

/// Down, through a residual block and attention, and up again, and one picture through it.
void set_up_small_autoencoder(Scenario& scenario);

}  // namespace quern::conformance
