// The input of one step: any number of sequences, each advancing by any number of tokens.
#pragma once

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "graph/sampling.h"

namespace quern {

/// Positions in one page of a cache.
constexpr int kPageSize = 64;

/// A run of tokens that continues one sequence.
struct Span {
  int first_row = 0;
  int count = 0;
  int position = 0;  // of its first token; that many tokens came before
};

/// The pages of one cache group. Position p of span s lies in slot p % kPageSize of page
/// `pages[origins[s] + p / kPageSize]`. Only pages within the group's reach are listed, so an
/// origin may be negative. Slots that the sequence has not written may hold anything, NaN included.
struct PageTable {
  std::vector<int32_t> origins;
  std::vector<int32_t> pages;
};

/// Rows for one of the graph's Supply ops, inside one span. They must last until `submit` returns.
struct Supplied {
  int first_row = 0;
  int count = 0;
  std::variant<const float*, const uint8_t*> rows;  // as the op's element says
  bool block = false;                               // see Window::blocks; only on port 0
  int port = 0;
};

/// Where a token lies, for networks that need more than its position: a patch's column and row.
constexpr int kAxes = 3;
using Coordinates = std::array<int32_t, kAxes>;

struct Batch {
  // A negative entry, made by `sampled_by_previous_step`, is a token that the host has not seen
  // yet.
  std::vector<int32_t> tokens;
  std::vector<Span> spans;             // in row order, covering all tokens
  std::vector<PageTable> page_tables;  // one for each cache group
  std::vector<int32_t> wanted;         // rising rows of `tokens`; may be empty
  std::vector<Draw> draws;             // one for each wanted row, or none to leave the logits alone
  std::vector<Adjustment> adjustments;
  std::vector<uint32_t> masks;
  std::vector<Supplied> supplied;        // by port, and then in row order
  std::vector<Coordinates> coordinates;  // one for each token, if the graph reads them
  std::vector<int32_t> pool_starts;      // one for each wanted row, if the graph pools

  int rows(Rows kind) const {
    if (kind == Rows::one) return 1;
    return static_cast<int>(kind == Rows::tokens ? tokens.size() : wanted.size());
  }
  /// The token that a value's row belongs to.
  int token_of(Rows kind, int row) const { return kind == Rows::wanted ? wanted[row] : row; }
  /// The run that supplies a row, if any does.
  const Supplied* supplied_at(int port, int row) const;
  /// The index of a token's span.
  int span_of(int token) const;
  /// The last position that a token sees.
  int last_key(const Window& window, int token) const;

  /// Empties it for a new step, and keeps its memory.
  void clear(size_t cache_groups);
};

/// Stands for the token that the step before drew for its `draw`-th wanted row.
constexpr int32_t sampled_by_previous_step(int draw) {
  return -1 - draw;
}

/// The id that an entry of Batch::tokens means. A draw that failed becomes token 0, so that a step
/// submitted before the host learns of the failure is harmless.
QUERN_SHARED int32_t resolve_token(int32_t entry, const int32_t* previous_draws) {
  if (entry >= 0) return entry;
  const int32_t drawn = previous_draws[-1 - entry];
  return drawn == kNoToken ? 0 : drawn;
}

}  // namespace quern
