// Weights that a GPU multiplies as one matrix, whose rows come in tiles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/numeric.h"
#include "graph/graph.h"

namespace quern {

/// Each part in whole tiles after the last, or two with their rows alternating.
struct Stack {
  std::vector<Projection> parts;
  bool alternating = false;
  bool fp8 = false;  // floats, to be rounded

  bool has_bias() const;
};

/// Where the rows of one of a stack's parts lie in its matrix.
struct StackedPart {
  const Weight* weight;
  int64_t first;
  int step;

  int64_t place(int64_t row) const { return first + row * step; }
  /// How many of the rows lie before `place`.
  int64_t rows_before(int64_t place) const {
    return std::clamp<int64_t>(ceil_div<int64_t>(place - first, step), 0, weight->rows);
  }
};

std::vector<StackedPart> stacked_parts(const Graph& graph, const Stack& stack, int tile_rows);

/// Those of one expert.
int stacked_tiles(const Graph& graph, const Stack& stack, int tile_rows);

/// [experts, tiles × tile_rows], with zeros where a part has no bias.
std::vector<float> stacked_bias(const Graph& graph, const Stack& stack, int tile_rows);

}  // namespace quern
