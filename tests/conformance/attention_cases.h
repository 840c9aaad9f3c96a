// Scenarios of attention, for either kind of cache.
#pragma once

#include "conformance/scenario.h"

namespace quern::conformance {

constexpr int kUnbounded = Window::kUnbounded;
// Few tokens share a key, so that none can go missing unnoticed.
constexpr int kVocabulary = 499;

struct Heads {
  int size = 64;
  int kv_heads = 2;
  int group = 3;
  Window window;
  bool sinks = false;
  bool normed = false;
  bool rotated = false;
  bool normed_values = false;
  bool narrowed = false;  // the queries are the wanted rows
};

inline Heads like_gemma(int size, int kv_heads, int group, Window window = {}) {
  return {size, kv_heads, group, window, false, true, true, true};
}

/// A new prompt, chunks that cross and end on page boundaries, and lone tokens; then decoding.
inline const Schedule kRagged = {{0, 61, 127, 200}, {{33, 3, 1, 70}, {1, 1, 1, 0}, {0, 1, 0, 0}}};

Tensor queries(Scenario& scenario, const Heads& heads);
/// So that attention's result is not the graph's f32 output.
void consume(Scenario& scenario, Tensor mixed);
void trace(Scenario& scenario, const Heads& heads);
void trace(Scenario& scenario, const Heads& heads, const Schedule& schedule);

/// Three layers over one cache: the one that stores it, one for every row, one for the wanted rows.
void set_up_shared_keys(Scenario& scenario, Heads heads, bool stored_by_wanted_rows);
/// Blocks of rows that see each other, from every row and from the wanted rows.
void set_up_blocks(Scenario& scenario, int size, int behind);

}  // namespace quern::conformance
