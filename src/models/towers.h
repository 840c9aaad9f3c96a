// Towers turn pictures and sound into soft tokens: rows that take the place of embedded tokens.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"

namespace quern {

/// How soft tokens stand in a prompt: `open`, a `placeholder` for each of them, and `close`.
struct Markers {
  TokenId open = 0;
  TokenId placeholder = 0;
  TokenId close = 0;
};

/// The budgets that vision towers are trained for: the most soft tokens that a picture becomes.
constexpr std::array kTokenBudgets{70, 140, 280, 560, 1120};

/// Takes a row of bytes for each square patch, as [rows, columns, RGB], with its column and row as
/// coordinates. The patches of one soft token follow each other, and are pooled.
struct VisionTower {
  Graph graph;
  int patch_side = 0;  // in pixels
  int token_side = 1;  // in patches
  int positions = 0;   // the most patches along a side of a picture
  Markers picture;
  Markers frame;  // of a video
  int picture_budget = 0;
  int frame_budget = 0;
  int detailed_budget = 0;  // if larger, for pictures whose sender asks for more detail

  int token_pixels() const { return token_side * patch_side; }  // along a side
  int largest_budget() const { return std::max({picture_budget, frame_budget, detailed_budget}); }
  int token_patches() const { return token_side * token_side; }
};

/// Takes a row for each soft token.
struct AudioTower {
  enum class Input : uint8_t {
    samples,  // as many as the row is wide
    /// Mel frames, for two lines of a convolution. Line i reads frames 2i - 1 to 2i + 1, which are
    /// zero outside the clip; a line whose middle frame is outside is all zero.
    mel_lines,
  };
  static constexpr int kTokenLines = 2;
  static constexpr int kLineFrames = 3;

  Graph graph;
  Input input = Input::samples;
  int width = 0;  // of a row of input
  Markers clip;
};

struct Towers {
  std::optional<VisionTower> vision;
  std::optional<AudioTower> audio;
};

struct Senses {
  bool sight = false;
  bool hearing = false;
};

/// The towers that a checkpoint holds.
Senses senses_of(const Checkpoint& checkpoint);

/// Fails, saying what is missing, if the checkpoint lacks one that is wanted.
Towers trace_towers(const Checkpoint& checkpoint, const Senses& wanted);

}  // namespace quern
